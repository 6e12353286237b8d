"""The tables that extraction keeps in the journal. Their names and keys are a stored format."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from extract.features.cache import Cache
from extract.features.journal import Journal, JournalEntry
from extract.features.recipe import hash_json
from extract.settings import ExtractSettings

VIDEOS_TABLE = "videos"  # fingerprints, content digests and durations, by path
RECIPES_TABLE = "recipes"  # the recipe that each combination of settings resolved to


def get_files_table_name(cache: Cache) -> str:
    return cache.folder.name


def get_failures_table_name(cache: Cache) -> str:
    return f"failed {cache.folder.name}"


def get_sources_table_name(cache: Cache) -> str:
    return f"sources {cache.folder.name}"


def update_entry(journal: Journal, table_name: str, key: str, **values: Any) -> None:
    """Change some values of an existing entry."""
    previous_entry = journal.get_table(table_name)[key]
    value_names = previous_entry.keys() - {"table", "key", "at"}
    previous_values = {name: previous_entry[name] for name in value_names}
    journal.put_entry(table_name, key, **previous_values | values)


def record_source(
    cache: Cache, source_paths: Sequence[Path], settings: ExtractSettings, journal: Journal
) -> None:
    """Record a command's `--videos`, which `status` compares the cache with."""
    paths = [str(path.absolute()) for path in source_paths]
    journal.put_entry(
        get_sources_table_name(cache),
        paths[0] if len(paths) == 1 else hash_json(paths),
        paths=paths,
        precision=settings.precision,
        source_fps=settings.source_fps,
    )


def get_source_arguments(entry: JournalEntry) -> list[Path]:
    """Return the `--videos` of an entry of a sources table."""
    return [Path(path) for path in entry.get("paths", [entry["key"]])]
