"""The feature file format. No other module uses h5py."""

import io
import json
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, fields
from itertools import chain
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from extract.common.errors import CommandError, InputError
from extract.common.files import open_atomic_writer
from extract.features.format_version import require_supported_version
from extract.features.recipe import FeatureRecipe
from extract.features.timeline import Timeline

FORMAT_VERSION = 1
READER_VERSION = 2  # incremented when a change to decoding alters the frames of some videos

MAX_ARRAY_BYTES = 16_000_000_000  # the uncompressed size of an imported array

_BLOCK_ROW_COUNT = 4096
_ENCODING_ERRORS = "surrogateescape"  # a path need not be valid UTF-8

# Start and end, in seconds, of each interval in which a recording has no frames.
type Gaps = tuple[tuple[float, float], ...]


@dataclass(frozen=True)
class Provenance:
    """Stored as HDF5 attributes under the field names, and excluded from the recipe hash.

    A new field needs a default, which is its value in files that were written without it.
    """

    fingerprint: str  # of the source video
    device: str
    precision: str
    batch_size: int
    source: str = ""  # the video's path at extraction
    seen: bool = False  # whether the backbone was fine-tuned on the video
    relative_source: str = ""  # `source` relative to the cache root
    source_mtime_ns: int = 0
    content_digest: str = ""  # SHA-256 of the whole video
    source_fps: float = 0.0  # 0 if the video stores a frame rate
    reader_version: int = 1


_PROVENANCE_NAMES = {provenance_field.name for provenance_field in fields(Provenance)}
_ATTRIBUTE_NAMES = {"format_version", "duration", "fps", "recipe", "checksum", "gaps"}


@dataclass(frozen=True)
class VideoFeatures:
    features: np.ndarray  # a float32 array of rows x dimension
    duration_seconds: float  # the duration of the video
    timeline: Timeline  # the window, stride and frame rate
    is_seen: bool = field(default=False, kw_only=True)  # the backbone was fine-tuned on the video
    gaps: Gaps = field(default=(), kw_only=True)  # the intervals that have no frames, in seconds

    @property
    def times(self) -> np.ndarray:
        """The centre of each row, in seconds."""
        return self.timeline.to_seconds(np.arange(len(self.features)))


@dataclass(frozen=True)
class FeatureFile(VideoFeatures):
    recipe: FeatureRecipe
    provenance: Provenance


@dataclass(frozen=True)
class FeatureMetadata:
    """The timing of a video's rows. Instances are equal if their rows coincide in time."""

    row_count: int
    duration_seconds: float
    timeline: Timeline
    is_finetuned_on: bool = field(default=False, compare=False, kw_only=True)
    fingerprint: str = field(default="", compare=False, kw_only=True)  # of the source video
    gaps: Gaps = field(default=(), compare=False, kw_only=True)


@dataclass(frozen=True)
class FeatureHeader(FeatureMetadata):
    recipe: FeatureRecipe
    provenance: Provenance


def write_features(path: Path, video: FeatureFile) -> None:
    features = np.ascontiguousarray(video.features, dtype="<f4")
    if not np.isfinite(features).all():
        raise InputError(
            f"the features contain NaN or infinity (precision {video.provenance.precision})"
        )
    times = video.times
    attributes = {
        "format_version": FORMAT_VERSION,
        "duration": video.duration_seconds,
        "fps": video.timeline.fps,
        "recipe": video.recipe.model_dump_json(),
        "checksum": _compute_checksum([features, times]),
        "gaps": json.dumps(video.gaps),
        **vars(video.provenance),
    }
    # Built in memory, so that a full disk is an ordinary OSError and no file is locked.
    buffer = io.BytesIO()
    with h5py.File(buffer, "w", libver=("v110", "v110")) as file:
        file["features"] = features
        file["times"] = times
        for name, value in attributes.items():
            file.attrs[name] = _encode_attribute(value)
    with open_atomic_writer(path) as output_file:
        output_file.write(buffer.getbuffer())


def read_header(path: Path) -> FeatureHeader:
    """Verify the whole file, and raise InputError if any of it is damaged."""
    try:
        with _open_file(path) as file:
            attributes = _read_attributes(file)
            require_supported_version(path, attributes["format_version"], FORMAT_VERSION)
            _verify_checksum(file, attributes["checksum"])
            row_count = len(file["features"])
        return _build_header(attributes, row_count)
    except (OSError, KeyError, ValueError, TypeError, RuntimeError, OverflowError) as error:
        raise InputError(f"{path} is damaged or is not a feature file: {error}") from None


def _verify_checksum(file: h5py.File, expected: int) -> None:
    """Read the features in blocks, so that memory use does not grow with their size."""
    features = file["features"]
    start_rows = range(0, len(features), _BLOCK_ROW_COUNT)
    blocks = (features[start : start + _BLOCK_ROW_COUNT] for start in start_rows)
    actual = _compute_checksum(chain(blocks, [file["times"][()]]))
    if actual != expected:
        raise ValueError(f"checksum {actual}, expected {expected}")


def _build_header(attributes: dict[str, Any], row_count: int) -> FeatureHeader:
    try:
        recipe = FeatureRecipe.parse_stored(json.loads(attributes["recipe"]), origin="recipe")
    except CommandError as error:  # one corrupt file must not reject the whole command
        raise ValueError(str(error)) from None
    provenance_names = _PROVENANCE_NAMES & attributes.keys()
    provenance = Provenance(**{name: attributes[name] for name in provenance_names})
    gaps = json.loads(attributes.get("gaps", "[]"))
    return FeatureHeader(
        row_count=row_count,
        duration_seconds=attributes["duration"],
        timeline=Timeline(window=recipe.window, stride=recipe.stride, fps=attributes["fps"]),
        recipe=recipe,
        provenance=provenance,
        is_finetuned_on=provenance.seen,
        fingerprint=provenance.fingerprint,
        gaps=tuple((start, end) for start, end in gaps),
    )


def read_rows(path: Path, start: int, stop: int) -> np.ndarray:
    """Read part of a file that `read_header` has already verified."""
    with _open_file(path) as file:
        return file["features"][start:stop]


def list_foreign_datasets(path: Path) -> list[str]:
    """List the top-level datasets of another tool's HDF5 file. A feature file gives none."""
    try:
        with _open_file(path) as file:
            if "recipe" in file.attrs:
                return []
            return [name for name, item in file.items() if isinstance(item, h5py.Dataset)]
    except (OSError, KeyError, RuntimeError) as error:
        raise CommandError(f"{path} is damaged or is not an HDF5 file: {error}") from None


def read_foreign_dataset(path: Path, name: str) -> np.ndarray:
    try:
        with _open_file(path) as file:
            dataset = file[name]
            if dataset.nbytes > MAX_ARRAY_BYTES:  # a small file can declare any shape
                raise InputError(
                    f"the dataset {name!r} in {path} has {dataset.nbytes:,} bytes, and the limit "
                    f"is {MAX_ARRAY_BYTES:,}"
                )
            return np.asarray(dataset[()])
    except (OSError, KeyError, RuntimeError) as error:
        raise InputError(f"the dataset {name!r} in {path} is damaged: {error}") from None


@contextmanager
def _open_file(path: Path) -> Iterator[h5py.File]:
    # Given a path, HDF5 rejects a file that this process has open with other locking flags, or
    # that any process has open for writing. Given a file object, it checks neither.
    with path.open("rb", buffering=0) as stream, h5py.File(stream, "r") as file:
        yield file


def _read_attributes(file: h5py.File) -> dict[str, Any]:
    """Ignore attributes that a later release or a user has added."""
    names = (_ATTRIBUTE_NAMES | _PROVENANCE_NAMES) & set(file.attrs)
    return {name: _decode_attribute(file.attrs[name]) for name in names}


def _encode_attribute(value: object) -> object:
    # The HDF5 1.10 format checksums its metadata, which includes only fixed-length strings.
    return np.bytes_(value.encode(errors=_ENCODING_ERRORS)) if isinstance(value, str) else value


def _decode_attribute(value: object) -> Any:
    if isinstance(value, bytes):
        return value.decode(errors=_ENCODING_ERRORS)
    return np.asarray(value).item()


def _compute_checksum(arrays: Iterable[np.ndarray]) -> int:
    checksum = 0
    for array in arrays:
        checksum = zlib.crc32(array.data, checksum)
    return checksum
