"""The check that a stored file's format is one that this release can read."""

from pathlib import Path

from extract.common.errors import CommandError


def require_supported_version(path: Path | str, version: int, max_version: int) -> None:
    if version > max_version:
        raise CommandError(
            f"{path} was written by a newer actionspan: its format_version is {version}, and this "
            f"release reads up to {max_version}. Upgrade to read it."
        )
