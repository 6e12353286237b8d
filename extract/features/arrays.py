"""Finding each video's array in the files that other tools write."""

import re
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePath
from typing import NamedTuple

import numpy as np

from extract.common.errors import CommandError, InputError
from extract.features.array_layout import Layout
from extract.features.ids import derive_video_ids, remove_video_suffix
from extract.features.storage import MAX_ARRAY_BYTES, list_foreign_datasets, read_foreign_dataset

_NUMPY_SUFFIXES = {".npy", ".npz"}
_HDF5_SUFFIXES = {".h5", ".hdf5"}
_DEFAULT_KEYS = ("feats", "feature", "features")
_STREAM_NAMES = ("rgb", "flow")  # in concatenation order
# video_features and CMCS write several files per video, named <video>_<part> or <video>-<part>.
_PART_STEM = re.compile(r"(?P<video>.+)[-_](?P<part>rgb|flow|fps|timestamps_ms)")

# The files of one video, by part name.
type _PartPaths = dict[str, Path]


@dataclass(frozen=True)
class ArraySource:
    """The arrays of one video, which are read on demand."""

    stream_loaders: tuple[Callable[[], np.ndarray], ...]
    fps_path: Path | None = None

    def read_streams(self) -> list[np.ndarray]:
        try:
            return [load_stream() for load_stream in self.stream_loaders]
        except MemoryError:
            raise InputError("the header declares an array that does not fit in memory") from None

    def read_features(self, layout: Layout) -> np.ndarray:
        """Return the concatenated streams as float32 [rows, dimension]."""
        streams = [layout.convert_to_rows(array) for array in self.read_streams()]
        row_counts = [len(stream) for stream in streams]
        row_count = min(row_counts)
        if max(row_counts) - row_count > 1:  # flow needs one frame more than RGB
            raise InputError(
                f"the RGB array has {row_counts[0]} rows and the flow array has {row_counts[1]}"
            )
        return np.concatenate([stream[:row_count] for stream in streams], axis=1)

    def read_stored_fps(self) -> float | None:
        if self.fps_path is None:
            return None
        array = _load_numpy_array(self.fps_path, None)
        try:
            return float(array.item())
        except ValueError, TypeError:
            raise InputError(
                f"{self.fps_path} does not hold one number (dtype {array.dtype}, shape "
                f"{array.shape})"
            ) from None


class _NamedSource(NamedTuple):
    name: PurePath  # the video's directory and name, without the array file's suffix
    source: ArraySource


def find_arrays(paths: Sequence[Path], key: str | None = None) -> dict[str, ArraySource]:
    """Map video ids to their arrays in `paths`, each a file or a directory.

    `key` selects the array in an npz file, or in an HDF5 file of one video.
    """
    named_sources: list[_NamedSource] = []
    for path in paths:
        named_sources += _find_sources(path, key)
    if not named_sources:
        raise CommandError(
            f"There are no .npy, .npz or .h5 features in {', '.join(map(str, paths))}."
        )
    # `derive_video_ids` strips one suffix. Adding one preserves any dots in the names.
    names = [PurePath(f"{remove_video_suffix(str(name))}.npy") for name, _ in named_sources]
    sources: dict[str, ArraySource] = {}
    for video_id, (name, source) in zip(derive_video_ids(names), named_sources, strict=True):
        if video_id in sources:
            raise CommandError(f"There is more than one array for the video {name}.")
        sources[video_id] = source
    return sources


def _find_sources(path: Path, key: str | None) -> list[_NamedSource]:
    """The names are relative to `path`, or to its parent if it is a file."""
    if not path.exists():
        raise CommandError(f"{path} does not exist.")
    if path.is_dir():
        root = path
        file_paths = sorted(path.rglob("[!.]*"))
    else:
        root = path.parent
        file_paths = [path]
    numpy_paths = [file for file in file_paths if file.suffix.lower() in _NUMPY_SUFFIXES]
    named_sources = _list_numpy_sources(numpy_paths, key)
    named_sources = [_NamedSource(name.relative_to(root), source) for name, source in named_sources]
    for file_path in file_paths:
        if file_path.suffix.lower() in _HDF5_SUFFIXES:
            named_sources += _list_hdf5_sources(file_path, root, key)
    return named_sources


def _list_hdf5_sources(path: Path, root: Path, key: str | None) -> list[_NamedSource]:
    """A file with `key` or a default key holds one video. Any other holds one per dataset."""
    dataset_names = list_foreign_datasets(path)
    if any(name in dataset_names for name in (key, *_DEFAULT_KEYS)):
        datasets_by_video = {path.stem: _select_key(path, dataset_names, key)}
    else:
        datasets_by_video = {name: name for name in dataset_names}
    relative_directory = path.parent.relative_to(root)
    named_sources = []
    for video_name, dataset_name in datasets_by_video.items():
        load_dataset = partial(read_foreign_dataset, path, dataset_name)
        source = ArraySource((load_dataset,))
        named_sources.append(_NamedSource(relative_directory / video_name, source))
    return named_sources


def _list_numpy_sources(paths: list[Path], key: str | None) -> list[_NamedSource]:
    parts_by_video = _group_parts(paths)
    named_sources = []
    grouped_paths: set[Path] = set()
    for name, parts in parts_by_video.items():
        grouped_paths.update(parts.values())
        stream_paths = [parts[stream] for stream in _STREAM_NAMES if stream in parts]
        if stream_paths:
            source = _create_numpy_source(stream_paths, key, fps_path=parts.get("fps"))
            named_sources.append(_NamedSource(name, source))
    fps_paths = {name: parts["fps"] for name, parts in parts_by_video.items() if "fps" in parts}
    for path in paths:
        if path in grouped_paths:
            continue
        # For one-stream models, video_features writes <video>_<model>.npy beside <video>_fps.npy.
        prefixes = [prefix for prefix in _list_stem_prefixes(path) if prefix in fps_paths]
        if prefixes:
            name = prefixes[-1]
            source = _create_numpy_source([path], key, fps_path=fps_paths[name])
        else:
            name = path.with_suffix("")
            source = _create_numpy_source([path], key, fps_path=None)
        named_sources.append(_NamedSource(name, source))
    return named_sources


def _group_parts(paths: list[Path]) -> dict[Path, _PartPaths]:
    parts_by_video: dict[Path, _PartPaths] = defaultdict(dict)
    has_other_files = False
    for path in paths:
        if match := _PART_STEM.fullmatch(path.stem):
            parts_by_video[path.with_name(match["video"])][match["part"]] = path
        else:
            has_other_files = True
    if not has_other_files:
        return parts_by_video
    # Among ordinary names, a single "traffic_flow" is a video's name and not a stream.
    return {
        name: parts
        for name, parts in parts_by_video.items()
        if len(parts) > 1 or parts.keys().isdisjoint(_STREAM_NAMES)
    }


def _list_stem_prefixes(path: Path) -> list[Path]:
    """Cut the stem at each underscore after its first character, shortest prefix first."""
    stem = path.stem
    return [path.with_name(stem[:index]) for index in range(1, len(stem)) if stem[index] == "_"]


def _create_numpy_source(
    stream_paths: list[Path], key: str | None, *, fps_path: Path | None
) -> ArraySource:
    stream_loaders = tuple(partial(_load_numpy_array, path, key) for path in stream_paths)
    return ArraySource(stream_loaders, fps_path)


def _select_key(path: Path, available_keys: list[str], key: str | None) -> str:
    if not key and len(available_keys) == 1:
        return available_keys[0]
    for candidate in [key] if key else _DEFAULT_KEYS:
        if candidate in available_keys:
            return candidate
    raise CommandError(
        f"{path} holds the arrays {', '.join(available_keys)}. Choose one with --key."
    )


def _load_numpy_array(path: Path, key: str | None) -> np.ndarray:
    try:
        # Mapping an npy file compares its header with its size before anything is allocated.
        content = np.load(path, mmap_mode="r", allow_pickle=False)
        if isinstance(content, np.ndarray):
            return content
        with content as archive:
            if any(entry.file_size > MAX_ARRAY_BYTES for entry in archive.zip.infolist()):
                raise InputError(f"{path} holds an array of over {MAX_ARRAY_BYTES:,} bytes")
            return archive[_select_key(path, archive.files, key)]
    except CommandError as error:
        raise InputError(str(error).rstrip(".")) from None
    except OSError, ValueError, EOFError, OverflowError, zipfile.BadZipFile, zlib.error:
        raise InputError(f"{path} is damaged, or holds something other than plain arrays") from None
