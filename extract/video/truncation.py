"""Detecting a truncated file from the sizes that its container declares.

FFmpeg reads a truncated file of these formats up to its end, usually without an error.
"""

import struct
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

_MP4_FIRST_BOX_TYPES = (b"ftyp", b"moov", b"mdat", b"wide", b"free")
_MP4_MEDIA_BOX_TYPES = (b"mdat", b"moov", b"moof")
_RIFF_UNKNOWN_SIZE = 0xFFFFFFFF  # written by a muxer that cannot seek
_MATROSKA_SIGNATURE = b"\x1a\x45\xdf\xa3"


class Mp4Box(NamedTuple):
    type: bytes
    offset: int
    size: int  # in bytes, including the box header


def count_missing_bytes(path: Path) -> int:
    """Check an MP4, MOV, AVI, Matroska or WebM file. Return 0 for other formats."""
    file_size = path.stat().st_size
    with path.open("rb") as file:
        header = file.read(12)
        if header[4:8] in _MP4_FIRST_BOX_TYPES:
            declared_size = _read_mp4_size(file, file_size)
        elif header[:4] == b"RIFF" and header[8:] == b"AVI ":
            declared_size = _read_avi_size(file)
        elif header[:4] == _MATROSKA_SIGNATURE:
            declared_size = _read_matroska_size(file)
        else:
            declared_size = 0
    return max(declared_size - file_size, 0)


def iterate_mp4_boxes(file: BinaryIO, file_size: int) -> Iterator[Mp4Box]:
    """Yield the top-level boxes, or nothing if `file` is not an MP4 or MOV."""
    offset = 0
    while offset + 8 <= file_size:
        size, box_type, extended_size = struct.unpack(">I4sQ", _read_padded(file, offset, 16))
        if size == 1:
            size = extended_size
        if size < 8:  # invalid, or 0 for a box that extends to the end of the file
            return
        if offset == 0 and box_type not in _MP4_FIRST_BOX_TYPES:
            return
        yield Mp4Box(box_type, offset, size)
        offset += size


def _read_mp4_size(file: BinaryIO, file_size: int) -> int:
    # Cameras append trailers that are not boxes, so only the media boxes count.
    boxes = iterate_mp4_boxes(file, file_size)
    end_offsets = (box.offset + box.size for box in boxes if box.type in _MP4_MEDIA_BOX_TYPES)
    return max(end_offsets, default=0)


def _read_avi_size(file: BinaryIO) -> int:
    offset = 0
    end_offset = 0
    while True:  # a large file is a sequence of RIFF chunks
        chunk_type, size = struct.unpack("<4sI", _read_padded(file, offset, 8))
        if chunk_type != b"RIFF" or size == _RIFF_UNKNOWN_SIZE:
            return end_offset
        end_offset = offset + 8 + size
        offset = end_offset + size % 2  # chunks are aligned to 2 bytes


def _read_matroska_size(file: BinaryIO) -> int:
    offset = 0
    for _element in ("header", "segment"):
        size_field = _read_padded(file, offset + 4, 8)
        field_bytes = 9 - size_field[0].bit_length()  # leading zero bits encode the field's width
        value_mask = (1 << 7 * field_bytes) - 1
        size = int.from_bytes(size_field[:field_bytes], "big") & value_mask
        if field_bytes > 8 or size == value_mask:  # invalid, or all ones for an unknown size
            return 0
        offset += 4 + field_bytes + size
    return offset


def _read_padded(file: BinaryIO, offset: int, byte_count: int) -> bytes:
    """Bytes after the end of the file are zeros."""
    file.seek(offset)
    return file.read(byte_count).ljust(byte_count, b"\0")
