"""A key-value log of a cache root's state, so that later commands need not read every file.

Each process appends to a separate file, so no lock is needed. An entry is valid only while the
signature of the file that it describes is unchanged, and losing any entry is safe.
"""

import json
import os
import time
import uuid
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

from extract.common.files import write_text

STATE_DIRECTORY_NAME = ".actionspan"

_MAX_FILE_COUNT = 256
_MAX_EXCESS_LINE_COUNT = 1000  # beyond two lines per current entry

type JournalEntry = dict[str, Any]


def read_file_signature(path: Path) -> list[int]:
    """Return values that change whenever the file is written, replaced or touched."""
    status = path.stat()
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]


class Journal:
    """Tables in which the latest entry for a key wins.

    Only `flush_entries` and `compact_files` write files.
    """

    def __init__(self, cache_root: Path) -> None:
        self.tables: dict[str, dict[str, JournalEntry]] = {}
        self._directory = cache_root / STATE_DIRECTORY_NAME / "journal-1"
        self._append_path = self._generate_path()
        self._read_offsets: dict[Path, int] = {}
        self._pending_entries: list[JournalEntry] = []
        self._line_counts = Counter[Path]()
        self.read_new_entries()

    def get_table(self, name: str) -> dict[str, JournalEntry]:
        return self.tables.setdefault(name, {})

    def put_entry(self, table: str, key: str, **values: Any) -> None:
        entry = {"table": table, "key": key, "at": time.time(), **values}
        self.get_table(table)[key] = entry
        self._pending_entries.append(entry)

    def flush_entries(self) -> None:
        entries = self._pending_entries
        self._pending_entries = []
        if entries:
            with suppress(OSError):
                self._append_text(_format_lines(entries))

    def read_new_entries(self) -> list[JournalEntry]:
        """Read and return the entries that other processes have added."""
        new_entries = []
        for path in self._directory.glob("*.jsonl"):
            if path == self._append_path:
                continue
            for line in self._read_new_lines(path):
                with suppress(ValueError, KeyError, TypeError):  # a corrupt line
                    entry = json.loads(line)
                    if self._merge_entry(entry):
                        new_entries.append(entry)
        return new_entries

    def compact_files(self) -> None:
        """Merge the files into one, if there are too many files or superseded lines."""
        entry_count = sum(map(len, self.tables.values()))
        max_line_count = 2 * entry_count + _MAX_EXCESS_LINE_COUNT
        # Another process may have merged the files since this one read them.
        paths = [path for path in self._read_offsets if path.exists()]
        line_count = sum(self._line_counts[path] for path in paths)
        if len(paths) <= _MAX_FILE_COUNT and line_count <= max_line_count:
            return
        renamed_paths = []
        for path in paths:
            with suppress(OSError):
                renamed_paths.append(path.rename(self._generate_path()))
        self._read_offsets.clear()
        self._line_counts.clear()
        self.read_new_entries()
        entries = [entry for table in self.tables.values() for entry in table.values()]
        with suppress(OSError):
            write_text(self._generate_path(), _format_lines(entries))
            for path in self._read_offsets.keys() & renamed_paths:
                path.unlink(missing_ok=True)

    def _append_text(self, text: str) -> None:
        with suppress(FileNotFoundError), self._append_path.open("r+") as file:
            file.seek(0, os.SEEK_END)
            file.write(text)
        # `compact_files` renames a file before it reads it. If the path still exists, it will
        # read `text`; otherwise it may have missed it.
        if not self._append_path.exists():
            self._append_path = self._generate_path()
            write_text(self._append_path, text)

    def _read_new_lines(self, path: Path) -> list[bytes]:
        """Return the complete lines appended since the last read."""
        with suppress(OSError), path.open("rb") as file:
            file.seek(self._read_offsets.get(path, 0))
            *lines, partial_line = file.read().split(b"\n")
            self._read_offsets[path] = file.tell() - len(partial_line)
            self._line_counts[path] += len(lines)
            return lines
        return []

    def _merge_entry(self, entry: JournalEntry) -> bool:
        """Store `entry` and return True if it is newer than the current entry for its key."""
        table = self.get_table(entry["table"])
        current_entry = table.get(entry["key"])
        is_newer = entry["at"] > (current_entry["at"] if current_entry else 0)
        if is_newer:
            table[entry["key"]] = entry
        return is_newer

    def _generate_path(self) -> Path:
        return self._directory / f"{uuid.uuid4().hex}.jsonl"


def _format_lines(entries: list[JournalEntry]) -> str:
    return "".join(json.dumps(entry) + "\n" for entry in entries)
