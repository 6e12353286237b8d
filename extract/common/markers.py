"""Markers for `Annotated` settings and parameters. This module imports no pydantic."""

from dataclasses import KW_ONLY, dataclass


@dataclass(frozen=True)
class Flag:
    """Makes a setting or a public function's parameter a command-line flag."""

    help: str
    _: KW_ONLY
    aliases: tuple[str, ...] = ()
    is_positional: bool = False  # the command line also takes the value without the flag
    is_required: bool = False  # on the command line, although Python has a default
    is_list: bool = False  # comma-separated text, for which Python also takes paths and lists


@dataclass(frozen=True)
class LegacyValue:
    """The value of a new stored field in files that were written without it.

    Hashes omit the field while it has this value, so a new default changes no stored file.
    """

    value: object
