"""Overwrite protection: only an unchanged file that actionspan wrote is replaced.

Each output directory has a hidden manifest with the hash of every file written there. Losing it
is safe, because a file without a matching hash is rejected or backed up.
"""

import hashlib
import json
import os
import re
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from extract.common.errors import CommandError
from extract.common.files import back_up_files, hash_file, open_atomic_writer

MANIFEST_NAME = ".actionspan-outputs"

_HEADER_BYTES = 4096
_BLANK_PATTERN = r"\s*\Z"


def require_replaceable(path: Path, header_pattern: str | None = None) -> None:
    """Raise CommandError, before any work, if writing `path` would replace a user's file.

    `header_pattern` is a regular expression for the start of this kind of result. A file that
    matches it is an edited or older result, which `write_output` backs up.
    """
    if not path.exists() or is_unchanged_output(path) or has_header(path, _BLANK_PATTERN):
        return
    if header_pattern and path.is_file():
        is_in_manifest = path.name in _read_manifest(path.parent)
        if is_in_manifest or has_header(path, header_pattern):
            return
    raise CommandError(
        f"{path} was not written by actionspan or has been changed since, and the results would "
        "overwrite it. Move it, or change --out."
    )


def has_header(path: Path, pattern: str) -> bool:
    """Whether `path` is a file whose start matches the regular expression `pattern`."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        header = file.read(_HEADER_BYTES).decode("utf-8-sig", "replace")
    return re.match(pattern, header) is not None


def write_output(path: Path, content: str | bytes, encoding: str = "utf-8") -> None:
    """Write a result file. An existing file is backed up unless it is an unchanged result."""
    data = content.encode(encoding, "backslashreplace") if isinstance(content, str) else content
    digest = hashlib.sha256(data).hexdigest()
    with open_atomic_writer(path) as file:
        file.write(data)
        file.flush()  # a full disk fails here, before the backup
        has_content = path.is_file() and path.stat().st_size > 0
        if has_content and not is_unchanged_output(path) and hash_file(path) != digest:
            back_up_files(path)
    with (path.parent / MANIFEST_NAME).open("a", encoding="ascii") as manifest:
        manifest.write(json.dumps([path.name, digest]) + "\n")


def is_unchanged_output(path: Path) -> bool:
    expected_digest = _read_manifest(path.parent).get(path.name)
    return expected_digest is not None and path.is_file() and hash_file(path) == expected_digest


class _Manifest:
    """Reads only the appended lines, so that writing many files takes linear time."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._offset = 0
        self._digests: dict[str, str] = {}

    def read_digests(self) -> dict[str, str]:
        with suppress(OSError), self._path.open("rb") as file:
            if file.seek(0, os.SEEK_END) < self._offset:  # the directory was recreated
                self._offset = 0
            file.seek(self._offset)
            for line in file:
                with suppress(ValueError, TypeError):
                    name, digest = json.loads(line)
                    self._digests[name] = digest
            self._offset = file.tell()
        return self._digests


_get_manifest = lru_cache(maxsize=256)(_Manifest)


def _read_manifest(directory: Path) -> dict[str, str]:
    return _get_manifest(directory.absolute() / MANIFEST_NAME).read_digests()
