"""Detecting changes to a video: signature, fingerprint and content digest, in order of cost."""

import hashlib
from collections.abc import Iterator
from pathlib import Path

from extract.common.errors import InputError
from extract.features.journal import read_file_signature
from extract.video.images import list_images
from extract.video.truncation import iterate_mp4_boxes

_FINGERPRINT_BLOCK_COUNT = 32
_FINGERPRINT_BLOCK_BYTES = 16384
_MAX_MP4_INDEX_BYTES = 16 << 20
_DIGEST_BLOCK_BYTES = 1 << 20

# The fingerprint of a file up to this size covers every byte.
FINGERPRINT_BYTES = _FINGERPRINT_BLOCK_COUNT * _FINGERPRINT_BLOCK_BYTES


def read_signature(path: Path) -> list[int]:
    """Return [size, mtime_ns, ctime_ns] of a file or image directory, as the journal stores it."""
    if not path.is_dir():
        return read_file_signature(path)
    signatures = [read_file_signature(image_path) for image_path in list_images(path).values()]
    sizes, mtimes, ctimes = zip(*signatures, strict=True)
    # Unlike the maximum, the sum of mtimes changes if an image is replaced by an older one.
    return [sum(sizes), sum(mtimes) % 2**63, max(ctimes)]


def compute_fingerprint(path: Path) -> str:
    """Hash the size and evenly spaced blocks. A move or a copy does not change the result."""
    if path.is_dir():
        return _compute_directory_fingerprint(path)
    if path.exists() and not path.is_file():
        raise InputError("the path is not a regular file")
    size = path.stat().st_size
    digest = hashlib.sha256()
    with path.open("rb") as file:
        last_offset = max(size - _FINGERPRINT_BLOCK_BYTES, 0)
        for block_index in range(_FINGERPRINT_BLOCK_COUNT):
            file.seek(last_offset * block_index // (_FINGERPRINT_BLOCK_COUNT - 1))
            digest.update(file.read(_FINGERPRINT_BLOCK_BYTES))
        # An editor rotates or trims an MP4 by changing a few bytes of its index.
        for box in iterate_mp4_boxes(file, size):
            if box.type == b"moov":
                file.seek(box.offset)
                digest.update(file.read(min(box.size, _MAX_MP4_INDEX_BYTES)))
                break
    return _format_fingerprint(size, digest.hexdigest())


def iterate_content_digests(path: Path) -> Iterator[str]:
    """Yield the running SHA-256 after each block, so that callers can report progress."""
    digest = hashlib.sha256()
    yield digest.hexdigest()
    file_paths = list_images(path).values() if path.is_dir() else [path]
    for file_path in file_paths:
        with file_path.open("rb") as file:
            while block := file.read(_DIGEST_BLOCK_BYTES):
                digest.update(block)
                yield digest.hexdigest()


def _compute_directory_fingerprint(directory: Path) -> str:
    paths_by_index = list_images(directory)
    sizes_by_index = {index: path.stat().st_size for index, path in paths_by_index.items()}
    digest = hashlib.sha256(repr(sizes_by_index).encode())
    step = max(len(paths_by_index) // _FINGERPRINT_BLOCK_COUNT, 1)
    for path in list(paths_by_index.values())[::step]:
        with path.open("rb") as file:
            digest.update(file.read(_FINGERPRINT_BLOCK_BYTES))
    return _format_fingerprint(sum(sizes_by_index.values()), digest.hexdigest())


def _format_fingerprint(size: int, hex_digest: str) -> str:
    return f"{size}-{hex_digest[:32]}"
