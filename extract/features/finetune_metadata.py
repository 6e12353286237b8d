"""The metadata in a file of fine-tuned weights."""

import json
from pathlib import Path
from typing import Any

import safetensors

from extract.common.errors import CommandError
from extract.common.files import expand_user
from extract.common.settings import Settings
from extract.features.format_version import require_supported_version
from extract.features.preprocessing import Preprocessing
from extract.features.training_videos import TrainingVideos
from extract.settings import ExtractSettings

FORMAT_VERSION = 2
FILE_NAME = "weights.safetensors"
METADATA_KEY = "actionspan-weights"


class FinetuneMetadata(Settings):
    format_version: int = FORMAT_VERSION
    backbone: str
    architecture: dict[str, Any]  # family-specific configuration for building the network
    preprocessing: Preprocessing
    min_frames: int | None
    window: int
    stride: int | None = None  # None unless --stride was set
    fps: float
    classes: dict[str, tuple[str, ...]]  # by label space; each head's last class is background
    trained_on: TrainingVideos
    training_digest: str


def get_weights_path(weights: str | None) -> Path:
    path = expand_user(weights or FILE_NAME).absolute()
    return path / FILE_NAME if path.is_dir() else path


def read_finetune_metadata(weights: str | None) -> FinetuneMetadata | None:
    """Return None unless `weights` is a file or directory that `pipeline finetune` wrote."""
    if not weights:
        return None
    try:
        with safetensors.safe_open(get_weights_path(weights), "np") as file:
            header = file.metadata() or {}
        values = json.loads(header[METADATA_KEY])
    except safetensors.SafetensorError, OSError, KeyError, ValueError:
        return None
    require_supported_version(weights, values.get("format_version", 0), FORMAT_VERSION)
    return FinetuneMetadata.parse_stored(values, origin=weights)


def apply_finetuned_defaults(settings: ExtractSettings) -> ExtractSettings:
    """Default the unset fields of `settings` to those that its weights were fine-tuned with."""
    explicit_names = settings.model_fields_set
    entries = _read_entry_metadata(settings.weights)
    finetuned = [metadata for metadata in entries if metadata]
    values_by_name: dict[str, set[Any]] = {
        "window": {metadata.window for metadata in finetuned},
        "fps": {metadata.fps for metadata in finetuned},
        "flow": {metadata.preprocessing.flow for metadata in finetuned} - {None},
    }
    if len(finetuned) == len(entries):
        values_by_name["backbone"] = {",".join(metadata.backbone for metadata in finetuned)}
    defaults = {}
    for name, values in values_by_name.items():
        if name in explicit_names or not values:
            continue
        if len(values) > 1:
            raise CommandError(
                f"The --weights were fine-tuned with different --{name}: "
                f"{', '.join(map(str, sorted(values)))}. Extract with each one separately."
            )
        defaults[name] = values.pop()
    settings = settings.apply_overrides(**defaults)
    if finetuned and "stride" not in explicit_names:
        # A default stride longer than the window would skip frames.
        default_stride = min(settings.stride, settings.window)
        stride = min(metadata.stride or default_stride for metadata in finetuned)
        return settings.apply_overrides(stride=stride)
    return settings


def _read_entry_metadata(weights: str | None) -> list[FinetuneMetadata | None]:
    """Read each comma-separated entry, unless `weights` is one path that contains commas."""
    if metadata := read_finetune_metadata(weights):
        return [metadata]
    return [read_finetune_metadata(entry) for entry in (weights or "").split(",")]
