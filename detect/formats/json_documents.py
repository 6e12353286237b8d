"""Parsing JSON files, with errors that name the file."""

import json
import re
from collections import Counter
from pathlib import Path
from typing import Any

from extract.common.errors import CommandError


def is_json(text: str) -> bool:
    """Whether `text` starts like an object or an array. A table title such as [Study] does not."""
    return re.match(r'\s*(\{|\[\s*[\[{\]"\d])', text) is not None


def parse_json(path: Path, text: str) -> Any:
    """Reject duplicate keys, of which `json.loads` silently keeps the last."""

    def build_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        record = dict(pairs)
        if len(record) < len(pairs):
            key_counts = Counter(key for key, _ in pairs)
            duplicate_key = max(key_counts, key=key_counts.__getitem__)
            raise CommandError(f"{path} contains the key {duplicate_key!r} twice in one object.")
        return record

    try:
        return json.loads(text, object_pairs_hook=build_object)
    except (ValueError, RecursionError) as error:
        raise CommandError(f"{path} is not valid JSON: {error}.") from None
