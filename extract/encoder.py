"""One backbone on one device: frames in, feature rows out."""

import re
import threading
from collections.abc import Iterable, Iterator, Sequence, Sized
from dataclasses import dataclass, replace
from fractions import Fraction
from importlib.metadata import version
from importlib.util import find_spec
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from extract.backbones import load_backbone, resolve_family
from extract.backbones.backbone import Backbone
from extract.common.cpu import count_codec_threads
from extract.common.errors import CommandError, InputError
from extract.features.preprocessing import Preprocessing
from extract.features.recipe import ARCHITECTURE, FeatureRecipe, hash_json
from extract.runtime.array_frames import (
    compute_frame_period,
    convert_frames,
    encode_resampled_frames,
)
from extract.runtime.factory import ExecutionMode, create_runner
from extract.runtime.network import ConcatenatedMaps, Network
from extract.runtime.precision import SampleLoader, select_runner
from extract.runtime.runner import Frame, Runner
from extract.runtime.tf32 import disable_tf32
from extract.settings import ExtractSettings
from extract.video.flow import require_tvl1
from extract.video.frame_buffer import WindowWriter
from extract.video.nvdec import diagnose_nvdec
from extract.video.resampling import Resampler
from extract.video.transform_factory import create_transform

_NETWORK_LIBRARIES = ("torch", "torchvision", "timm", "transformers", "pytorchvideo")
_MAX_CACHED_RUNNERS = 2  # each holds a copy of the weights


class _RunnerKey(NamedTuple):
    input_shape: tuple[int, ...]
    # A runner selected without samples is separate, so that it never prevents a precision check.
    is_fallback: bool = False


@dataclass
class _LoadedModel:
    backbone: Backbone
    network: Network
    recipe: FeatureRecipe
    legacy_recipe: FeatureRecipe  # without the architecture digest

    def adopt_legacy_recipe(self, stored_recipes: Sequence[FeatureRecipe]) -> None:
        digests = {recipe.digest for recipe in stored_recipes}
        if self.recipe.digest not in digests and self.legacy_recipe.digest in digests:
            self.recipe = self.legacy_recipe


class Encoder:
    """Loads the weights on first use. It has no per-video state, so threads share it.

    `stored_recipes` are those of checkpoints or caches that `recipe` should match.
    """

    def __init__(
        self,
        settings: ExtractSettings,
        device: torch.device,
        stored_recipes: Sequence[FeatureRecipe] = (),
    ) -> None:
        self.settings = settings
        self.device = device
        self._stored_recipes = tuple(stored_recipes)
        self._lock = threading.RLock()
        self._model: _LoadedModel | None = None
        self._runners: dict[_RunnerKey, Runner] = {}  # the least recently used first
        self._runner_override: Runner | None = None

    @property
    def backbone(self) -> Backbone:
        return self._get_model().backbone

    @property
    def network(self) -> Network:
        return self._get_model().network

    @property
    def recipe(self) -> FeatureRecipe:
        return self._get_model().recipe

    def encode_frames(self, frames: Iterable[Frame], fps: float) -> Iterator[np.ndarray]:
        """Lazily yield the float32 rows that a lossless file of `frames` would give.

        Each frame is a uint8 RGB array or tensor, [height, width, 3], and may be overwritten once
        the next is requested. `fps` is their rate; they are resampled to `settings.fps`.

        Each row is yielded before another frame is requested, except that optical flow needs the
        following frames. If `frames` has a length, it is read ahead to fill batches.

        With precision "auto", a reduced precision is used only if it has already passed the check
        of `get_runner` with these weights on this device. Invalid frames raise InputError.
        """
        return self._iterate_rows(frames, compute_frame_period(fps))

    def get_runner(
        self, load_samples: SampleLoader, preprocessing: Preprocessing | None = None
    ) -> Runner:
        """Create the runner on first use. Precision "auto" may call `load_samples` to check it.

        `preprocessing` gives the input size, which by default is the network's native size.
        """
        input_shape = (preprocessing or self.backbone.preprocessing).input_shape
        return self._get_cached_runner(input_shape, load_samples)

    def set_runner(self, runner: Runner) -> None:
        """Override the selected runner, for example with a reference implementation."""
        self._runner_override = runner

    def adopt_legacy_recipe(self, stored_recipes: Sequence[FeatureRecipe]) -> None:
        """Omit the architecture from the recipe if only that form is among `stored_recipes`."""
        self._get_model().adopt_legacy_recipe(stored_recipes)

    def adopt_legacy_cache(self, cache_root: Path) -> None:
        """Use a cache with no architecture, unless config.json is newer than one of its files."""
        model = self._get_model()
        if (cache_root / model.recipe.directory_name).exists():
            return
        paths = (cache_root / model.legacy_recipe.directory_name).rglob("*.h5")
        oldest_mtime_ns = min((path.stat().st_mtime_ns for path in paths), default=0)
        if oldest_mtime_ns > getattr(model.backbone.network, "config_mtime_ns", 0):
            model.recipe = model.legacy_recipe

    def _get_model(self) -> _LoadedModel:
        if self._model is None:
            with self._lock:
                self._model = self._model or _load_model(self.settings, self._stored_recipes)
        return self._model

    def _iterate_rows(
        self, frames: Iterable[Frame], period_seconds: Fraction
    ) -> Iterator[np.ndarray]:
        source_frames = convert_frames(frames, period_seconds)
        first_frame = next(source_frames)
        source_frames = chain([first_frame], source_frames)
        preprocessing = self.backbone.preprocessing.resolve_size(first_frame.display_size)
        runner = self._get_runner_without_samples(preprocessing.input_shape)
        timeline = self.settings.timeline
        transform = create_transform(
            preprocessing,
            fps=timeline.fps,
            device=str(self.device),
            thread_count=count_codec_threads(),
        )
        if preprocessing.flow:
            resampled_frames = Resampler(timeline).resample_frames(source_frames)
        else:
            resampled_frames = Resampler(timeline).resample_contiguous_frames(source_frames)
        rows = encode_resampled_frames(
            resampled_frames,
            WindowWriter(timeline, preprocessing, transform),
            runner,
            timeline,
            may_read_ahead=isinstance(frames, Sized),
        )
        for row_index, row in enumerate(rows):
            if not np.isfinite(row).all():
                raise InputError(f"row {row_index} has NaN or infinity in {runner.precision}")
            yield row

    def _get_runner_without_samples(self, input_shape: tuple[int, ...]) -> Runner:
        with self._lock:
            if self.settings.precision != "auto" or _RunnerKey(input_shape) in self._runners:
                return self._get_cached_runner(input_shape, tuple)
            return self._get_cached_runner(input_shape, None)

    def _get_cached_runner(
        self, input_shape: tuple[int, ...], load_samples: SampleLoader | None
    ) -> Runner:
        if self._runner_override is not None:
            return self._runner_override
        key = _RunnerKey(input_shape, is_fallback=load_samples is None)
        with self._lock:
            runner = self._runners.pop(key, None)
            if runner is None:
                if not key.is_fallback:  # its precision check applies to every input shape
                    self._discard_fallback_runners()
                if len(self._runners) == _MAX_CACHED_RUNNERS:
                    del self._runners[next(iter(self._runners))]
                network = replace(self.network, input_shape=input_shape)
                runner = self._create_runner(network, load_samples)
            self._runners[key] = runner
            return runner

    def _discard_fallback_runners(self) -> None:
        self._runners = {
            key: runner for key, runner in self._runners.items() if not key.is_fallback
        }

    def _create_runner(self, network: Network, load_samples: SampleLoader | None) -> Runner:
        settings = self.settings
        self._require_gpu_features()
        with disable_tf32():  # folding batch norm compares fp32 outputs
            if settings.precision == "auto":
                return select_runner(network, self.device, load_samples, compiled=settings.compile)
            mode = ExecutionMode(settings.precision, compiled=settings.compile)
            return create_runner(network, self.device, mode)

    def _require_gpu_features(self) -> None:
        """Not checked when loading, because a cluster's login node loads the weights too."""
        if (self.settings.nvdec or self.settings.compile) and self.device.type != "cuda":
            raise CommandError(f"--nvdec and --compile need an NVIDIA GPU, not {self.device}.")
        if self.settings.nvdec:
            error_message = diagnose_nvdec(str(self.device))
            if error_message:
                raise CommandError(f"NVDEC cannot be used ({error_message}). Remove --nvdec.")


def load_encoders(
    backbone_settings: Sequence[ExtractSettings],
    device: torch.device,
    stored_recipes: Sequence[FeatureRecipe] = (),
) -> list[Encoder]:
    """Return one encoder for each of `backbone_settings`, with its weights loaded."""
    for settings in backbone_settings:  # reject an unknown name before any download
        resolve_family(settings.backbone)
    encoders = [Encoder(settings, device, stored_recipes) for settings in backbone_settings]
    digests = set()
    for encoder in encoders:
        recipe = encoder.recipe
        if recipe.digest in digests:
            raise CommandError(
                f"--backbone {recipe.backbone} with --weights {recipe.weights} is named twice."
            )
        digests.add(recipe.digest)
    return encoders


def _load_model(settings: ExtractSettings, stored_recipes: Sequence[FeatureRecipe]) -> _LoadedModel:
    if settings.decoder == "decord" and not find_spec("decord"):
        raise CommandError("--decoder decord needs the decord extra: pip install decord")
    backbone = load_backbone(settings.backbone, settings.weights).apply_settings(settings)
    preprocessing = backbone.preprocessing
    _require_flow_method(preprocessing.flow)
    stored_digests = [
        recipe.weights_digest for recipe in stored_recipes if recipe.backbone == backbone.name
    ]
    legacy_recipe = FeatureRecipe(
        backbone=backbone.name,
        weights=backbone.weights,
        weights_digest=backbone.compute_weights_digest(stored_digests),
        **settings.timeline.model_dump(),
        preprocessing=preprocessing.dump_for_hash() | {"decoder": settings.decoder},
    )
    module = backbone.build_uint8_network()
    if preprocessing.pooling == "foreground":
        module = ConcatenatedMaps(module).eval()
    network = Network(
        module,
        preprocessing.input_shape,
        _compute_network_key(backbone, legacy_recipe.weights_digest),
    )
    model = _LoadedModel(
        backbone, network, _add_architecture(legacy_recipe, backbone), legacy_recipe
    )
    model.adopt_legacy_recipe(stored_recipes)
    return model


def _require_flow_method(method: str | None) -> None:
    if method == "tvl1":
        require_tvl1()
    if method == "raft":  # downloaded now, because the decoders may run offline
        from extract.backbones.raft import download_raft_weights

        download_raft_weights()


def _add_architecture(recipe: FeatureRecipe, backbone: Backbone) -> FeatureRecipe:
    architecture_digest = getattr(backbone.network, "architecture_digest", None)
    if not architecture_digest:
        return recipe
    preprocessing = recipe.preprocessing | {ARCHITECTURE: architecture_digest}
    return recipe.model_copy(update={"preprocessing": preprocessing})


def _compute_network_key(backbone: Backbone, weights_digest: str) -> str:
    """Hash everything that determines the converted network."""
    network = backbone.network
    architecture_digest = getattr(network, "architecture_digest", None)
    layers = re.sub(r" at 0x\w+", "", repr(network))  # without memory addresses
    libraries = [name for name in _NETWORK_LIBRARIES if find_spec(name)]
    return hash_json(
        [
            weights_digest,
            backbone.name,
            backbone.preprocessing.model_dump(),
            architecture_digest or getattr(network, "architecture", None),
            layers,
            {name: version(name) for name in ("actionspan", *libraries)},
        ]
    )
