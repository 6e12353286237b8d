"""Writing label files and reading them back."""

import json
from pathlib import Path

from detect.formats.labels import read_annotations

USER_FILES = Path(__file__).parents[2] / "user_files"


def write_file(path, content):
    """Write a string without newline translation, or any other `content` as JSON."""
    text = content if isinstance(content, str) else json.dumps(content)
    path.write_bytes(text.encode())
    return path


def parse_labels(directory, content, *, file_name="labels.csv"):
    return read_annotations([write_file(directory / file_name, content)])


def list_rows(labels):
    return labels.segments.to_numpy().tolist()


def read_rows(path, **options):
    return list_rows(read_annotations([path], **options))
