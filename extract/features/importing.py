"""Importing the arrays of other tools into a cache."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from extract.common.console import create_progress_bar, format_count, format_name_list
from extract.common.errors import CommandError, InputError
from extract.common.files import require_writable
from extract.features.array_inspection import ArrayFormat, inspect_arrays
from extract.features.array_layout import Layout
from extract.features.arrays import ArraySource
from extract.features.cache import Cache, list_video_ids
from extract.features.exporting import ExportedMetadata, hash_array
from extract.features.import_timing import (
    ImportSettings,
    VideoInfo,
    is_fps_conflict,
    resolve_timing,
)
from extract.features.recipe import IMPORTED, FeatureRecipe
from extract.features.result import ExtractionResult
from extract.features.storage import FeatureFile, Provenance, write_features
from extract.features.training_videos import TrainingVideoIndex

logger = logging.getLogger(__name__)


def import_arrays(
    sources: Mapping[str, ArraySource],
    infos: Mapping[str, VideoInfo],
    output_directory: Path,
    settings: ImportSettings,
    metadata: ExportedMetadata,
) -> ExtractionResult:
    """Without `settings.fps`, a video's frame rate comes from its fps file or from `infos`."""
    infos = {video_id: infos.get(video_id, VideoInfo()) for video_id in sources}
    _require_timing(sources, infos, settings)
    if settings.rescaled:
        settings = settings.model_copy(update={"window": 1, "stride": 1, "fps": None})
    array_format = inspect_arrays(sources, infos, settings)
    recipe = _create_recipe(settings, array_format.dimension)
    require_writable(output_directory)
    cache = Cache(output_directory / recipe.directory_name, recipe)
    _require_no_conflicts(cache, sources, array_format.layout)
    importer = _VideoImporter(cache, array_format, settings, metadata)
    result = ExtractionResult((cache,))
    with create_progress_bar("Importing", len(sources), "videos") as progress_bar:
        for video_id, source in sources.items():
            try:
                file = importer.build_file(video_id, source, infos[video_id])
                write_features(cache.path(video_id), file)
                result.durations[video_id] = file.duration_seconds
            except InputError as error:
                result.record_failure(video_id, video_id, error)
            progress_bar.update()
    overridden_ids = [
        video_id
        for video_id in result.durations
        if is_fps_conflict(infos[video_id].fps, settings.fps)
    ]
    if overridden_ids:
        logger.warning(
            "--video-info has another fps for %s. Using --fps %g, which matches the durations.",
            format_name_list(overridden_ids, 3),
            settings.fps,
        )
    return result


class _VideoImporter:
    def __init__(
        self,
        cache: Cache,
        array_format: ArrayFormat,
        settings: ImportSettings,
        metadata: ExportedMetadata,
    ) -> None:
        self._cache = cache
        self._array_format = array_format
        self._settings = settings
        self._gaps = metadata.gaps
        self._finetuned_index = TrainingVideoIndex(metadata.finetuned_on)

    def build_file(self, video_id: str, source: ArraySource, info: VideoInfo) -> FeatureFile:
        features = source.read_features(self._array_format.layout)
        row_count, dimension = features.shape
        if dimension != self._array_format.dimension:
            raise InputError(
                f"the array has dimension {dimension}, and the other arrays have "
                f"{self._array_format.dimension}"
            )
        timing = resolve_timing(row_count, source, info, self._settings)
        fingerprint = hash_array(features)
        provenance = Provenance(
            fingerprint=fingerprint,
            device=IMPORTED,
            precision="fp32",
            batch_size=0,
            seen=self._is_finetuned_on(video_id, fingerprint),
        )
        return FeatureFile(
            features=features,
            duration_seconds=timing.duration_seconds,
            timeline=timing.timeline,
            recipe=self._cache.recipe,
            provenance=provenance,
            gaps=self._gaps.get(video_id, ()),
        )

    def _is_finetuned_on(self, video_id: str, fingerprint: str) -> bool:
        # A second import without features.json must not clear the flag of the first.
        with suppress(InputError):
            if self._cache.read_header(video_id).is_finetuned_on:
                return True
        return self._finetuned_index.has_video(video_id, fingerprint)


def _require_timing(
    sources: Mapping[str, ArraySource], infos: Mapping[str, VideoInfo], settings: ImportSettings
) -> None:
    """Raise if no video has the duration or frame rate that its timeline needs."""
    if settings.rescaled:
        if not any(info.duration for info in infos.values()):
            raise CommandError("--rescaled needs each video's duration from --video-info.")
        return
    has_listed_fps = any(info.fps for info in infos.values())
    has_stored_fps = any(source.fps_path for source in sources.values())
    if not (settings.fps or has_listed_fps or has_stored_fps):
        raise CommandError(
            "Pass the features' frame rate with --fps, or each video's with --video-info."
        )


def _create_recipe(settings: ImportSettings, dimension: int) -> FeatureRecipe:
    preprocessing: dict[str, Any] = {"dimension": dimension}
    if settings.rescaled:
        preprocessing["rescaled"] = True
    return FeatureRecipe(
        backbone=settings.name,
        weights=IMPORTED,
        weights_digest=IMPORTED,
        window=settings.window,
        stride=settings.stride,
        fps=settings.fps,
        preprocessing=preprocessing,
    )


def _require_no_conflicts(cache: Cache, sources: Mapping[str, ArraySource], layout: Layout) -> None:
    """Raise if the import would replace a cached video's features with different ones."""
    cached_ids = set(list_video_ids(cache.folder))
    conflicting_ids = []
    for video_id in sorted(cached_ids & sources.keys()):
        with suppress(InputError):  # a damaged file is replaced, and an invalid array fails later
            cached_fingerprint = cache.read_header(video_id).fingerprint
            if cached_fingerprint != hash_array(sources[video_id].read_features(layout)):
                conflicting_ids.append(video_id)
    if conflicting_ids:
        raise CommandError(
            f"{cache.folder} holds other features of {format_name_list(conflicting_ids, 3)}. "
            "Import to a separate cache with --name, or delete those files to replace them."
        )
    if other_ids := cached_ids - sources.keys():
        logger.warning(
            "Adding to the %s in %s. If these arrays are another feature set, pass --name.",
            format_count(len(other_ids), "video"),
            cache.folder,
        )
