"""Exporting a cache as npy arrays, with an index of their timing."""

import hashlib
import io
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import Field

from extract.common.console import create_progress_bar
from extract.common.errors import CommandError, InputError
from extract.common.files import require_writable
from extract.common.outputs import require_replaceable, write_output
from extract.common.settings import Settings
from extract.common.text import read_text
from extract.features.cache import FeatureSet
from extract.features.shared_paths import make_weights_relative
from extract.features.storage import Gaps, VideoFeatures
from extract.features.training_videos import TrainingVideo

INDEX_NAME = "features.json"

_INDEX_HEADER_PATTERN = r'(?s)\{\s*"num_frames":.*"caches":'
_FINETUNED_KEY = "finetuned_on"
_GAPS_KEY = "gaps"


class ExportedMetadata(Settings):
    """The per-video metadata that an import restores from the index."""

    finetuned_on: tuple[TrainingVideo, ...] = ()
    gaps: dict[str, Gaps] = Field(default_factory=dict)


def hash_array(features: np.ndarray) -> str:
    return hashlib.sha256(features.tobytes()).hexdigest()[:32]


def export_arrays(features: FeatureSet, output_directory: Path) -> dict[str, str]:
    """Write <id>.npy for each video, and the index. Return the error messages by video id."""
    require_writable(output_directory)
    index_path = output_directory / INDEX_NAME
    require_replaceable(index_path, _INDEX_HEADER_PATTERN)
    index = _create_index(features, output_directory)
    if _read_index(index_path).get("caches") != index["caches"]:
        if any(output_directory.rglob("*.npy")):
            raise CommandError(f"{output_directory} holds other arrays. Export to a new directory.")
        # Written before the arrays, so that a rerun after an interruption passes this check.
        write_output(index_path, json.dumps(index))
    failures = {}
    with create_progress_bar("Exporting", len(features.ids), "videos") as progress_bar:
        for video_id in features.ids:
            progress_bar.update()
            try:
                video = features.read(video_id)
            except InputError as error:
                failures[video_id] = str(error)
                continue
            _write_array(output_directory / f"{video_id}.npy", video.features)
            _add_to_index(index, video_id, video)
    write_output(index_path, json.dumps(index, indent=1))
    return failures


def _create_index(features: FeatureSet, output_directory: Path) -> dict[str, Any]:
    recipes = [make_weights_relative(recipe, output_directory) for recipe in features.recipes]
    return {
        "num_frames": recipes[0].window,
        "feat_stride": recipes[0].stride,
        "default_fps": recipes[0].fps,
        "caches": [recipe.directory_name for recipe in features.recipes],
        "recipes": [recipe.model_dump() for recipe in recipes],
        "database": {},
        _FINETUNED_KEY: [],
        _GAPS_KEY: {},
    }


def _add_to_index(index: dict[str, Any], video_id: str, video: VideoFeatures) -> None:
    index["database"][video_id] = {"duration": video.duration_seconds, "fps": video.timeline.fps}
    if video.gaps:
        index[_GAPS_KEY][video_id] = video.gaps
    if video.is_seen:
        training_video = TrainingVideo.from_name(video_id, hash_array(video.features))
        index[_FINETUNED_KEY].append(training_video.model_dump())


def _write_array(path: Path, array: np.ndarray) -> None:
    buffer = io.BytesIO()
    np.save(buffer, array)
    write_output(path, buffer.getvalue())


def read_exported_metadata(paths: Iterable[Path]) -> ExportedMetadata:
    """Merge the indexes that `export_arrays` wrote for the arrays at `paths`."""
    finetuned_on: list[TrainingVideo] = []
    gaps: dict[str, Gaps] = {}
    for index_path in _list_index_paths(paths):
        index = _read_index(index_path)
        if _FINETUNED_KEY in index:
            values = {key: index[key] for key in ExportedMetadata.model_fields if key in index}
            metadata = ExportedMetadata.parse(values, origin=str(index_path))
            finetuned_on += metadata.finetuned_on
            gaps |= metadata.gaps
    return ExportedMetadata(finetuned_on=tuple(finetuned_on), gaps=gaps)


def _list_index_paths(paths: Iterable[Path]) -> list[Path]:
    """List the possible indexes: each JSON path, those under a path, and up to two levels above."""
    index_paths: set[Path] = set()
    for path in paths:
        if path.suffix.lower() == ".json":
            index_paths.add(path)
        if path.is_dir():
            index_paths.update(path.rglob(INDEX_NAME))
        index_paths.update(parent / INDEX_NAME for parent in path.absolute().parents[:2])
    return sorted(index_paths)


def _read_index(path: Path) -> dict[str, Any]:
    """Return an empty index if `path` is unreadable or is not a JSON object."""
    try:
        document = json.loads(read_text(path))
    except CommandError, ValueError, RecursionError:
        return {}
    return document if isinstance(document, dict) else {}
