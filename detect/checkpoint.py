"""A trained detector and its metadata, stored in one safetensors file."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import safetensors
import safetensors.torch
from torch import nn

from detect.inference.settings import InferenceSettings
from detect.labels.exclusivity import Exclusivity
from detect.labels.records import Labels
from detect.models.detector import Detector
from detect.settings import DetectorSettings
from extract.common.errors import CommandError
from extract.common.files import open_atomic_writer
from extract.common.markers import LegacyValue
from extract.common.settings import Settings
from extract.features.format_version import require_supported_version
from extract.features.recipe import FeatureRecipe
from extract.features.shared_paths import make_weights_absolute, make_weights_relative
from extract.features.training_videos import TrainingVideos

FORMAT_VERSION = 3
FILE_NAME = "checkpoint.safetensors"

_METADATA_KEY = "actionspan"
_READ_ERRORS = (safetensors.SafetensorError, OSError, ValueError, RuntimeError)

# (previous class column, next class column, weighted count of such adjacent actions)
TransitionCounts = tuple[tuple[int, int, float], ...]
LossCurve = tuple[float, ...]  # the mean loss over equal intervals of training


class CheckpointMetadata(Settings):
    format_version: int = FORMAT_VERSION
    settings: DetectorSettings
    labels: Labels
    label_ids: dict[str, int]  # the label file's class ids, which may index class scores
    dimension: int
    recipes: tuple[FeatureRecipe, ...]  # of the caches, in concatenation order
    trained_on: TrainingVideos
    training_digest: str  # equal for runs with the same features, labels, settings and seed
    threshold: float = 0.0  # for all classes together
    class_thresholds: Annotated[tuple[float, ...], LegacyValue(())] = ()
    exclusivity: Annotated[Exclusivity | None, LegacyValue(None)] = None
    point_classes: Annotated[tuple[str, ...], LegacyValue(())] = ()
    successions: TransitionCounts = ()
    losses: tuple[LossCurve, ...] = ()  # one per member

    @property
    def class_counts(self) -> list[int]:
        """The number of network outputs for each label space."""
        return [1] if self.settings.model.one_class else self.labels.class_counts

    @property
    def member_count(self) -> int:
        return self.settings.model.members or 1


@dataclass(frozen=True)
class Checkpoint:
    members: tuple[Detector, ...]  # their predictions are averaged
    metadata: CheckpointMetadata

    def override_inference(self, overrides: InferenceSettings) -> Checkpoint:
        """Replace the inference settings that are explicitly set in `overrides`."""
        settings = self.metadata.settings
        inference = settings.inference.apply_overrides(**overrides.model_dump(exclude_unset=True))
        settings = settings.apply_overrides(inference=inference)
        return Checkpoint(self.members, self.metadata.model_copy(update={"settings": settings}))


def build_detector(metadata: CheckpointMetadata) -> Detector:
    return Detector(metadata.settings.model, metadata.dimension, sum(metadata.class_counts))


def save_checkpoint(checkpoint: Checkpoint, path: Path) -> None:
    state_dict = nn.ModuleList(checkpoint.members).state_dict()
    # Cloned, because safetensors rejects shared storage, and a custom neck may tie its weights.
    tensors = {key: tensor.cpu().contiguous().clone() for key, tensor in state_dict.items()}
    metadata = checkpoint.metadata
    recipes = tuple(make_weights_relative(recipe, path.parent) for recipe in metadata.recipes)
    metadata = metadata.model_copy(update={"recipes": recipes})
    with open_atomic_writer(path) as file:
        file.write(safetensors.torch.save(tensors, {_METADATA_KEY: metadata.model_dump_json()}))


def load_checkpoint(path: Path) -> Checkpoint:
    """Load a checkpoint file, or the one in the output directory of `train` or `run`.

    A custom neck's module must already be imported: a checkpoint never triggers an import.
    """
    path = _resolve_checkpoint_path(path)
    metadata = read_checkpoint_metadata(path)
    model_settings = metadata.settings.model
    try:
        members = tuple(build_detector(metadata) for _ in range(metadata.member_count))
        nn.ModuleList(members).eval().load_state_dict(safetensors.torch.load_file(path))
    except _READ_ERRORS as error:
        if model_settings.has_custom_neck:
            raise CommandError(
                f"{path} does not match the current definition of the neck "
                f"{model_settings.detector}. Restore that definition, or train again: {error}"
            ) from None
        raise _build_damaged_error(path, str(error)) from None
    return Checkpoint(members, metadata)


def read_checkpoint_metadata(path: Path) -> CheckpointMetadata:
    """Read only the header, which needs no custom neck. `path` is as for `load_checkpoint`."""
    path = _resolve_checkpoint_path(path)
    try:
        with safetensors.safe_open(path, "pt") as file:
            header = file.metadata() or {}
        values = json.loads(header[_METADATA_KEY])
        require_supported_version(path, values["format_version"], FORMAT_VERSION)
        metadata = CheckpointMetadata.parse_stored(values, origin=f"{path} is damaged")
        directory = path.resolve().parent
        recipes = tuple(make_weights_absolute(recipe, directory) for recipe in metadata.recipes)
    except KeyError, TypeError:
        raise _build_damaged_error(path, "it has no detector metadata") from None
    except _READ_ERRORS as error:
        raise _build_damaged_error(path, str(error)) from None
    return metadata.model_copy(update={"recipes": recipes})


def _resolve_checkpoint_path(path: Path) -> Path:
    if path.is_dir():
        path = path / FILE_NAME
    if not path.is_file():
        raise CommandError(f"There is no checkpoint {path}. `pipeline train` creates one.")
    return path


def _build_damaged_error(path: Path, error_message: str) -> CommandError:
    return CommandError(f"{path} is damaged or is not a detector checkpoint: {error_message}")
