"""Paths in files that users share, which must not reveal a home directory."""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from extract.common.files import expand_user
from extract.features.id_registry import get_canonical_path
from extract.features.recipe import FeatureRecipe

# "+" joins the files of two streams, and may also be part of a name, so a path must follow it.
_WEIGHTS_SEPARATOR = re.compile(r"\+(?=/|\.\.?/|~/|[A-Za-z]:[\\/])")
_ABSOLUTE_PATH_DIRECTORIES = re.compile(
    r"""
    (?<![^\s'"(])           # at the start, or after whitespace, a quote or a parenthesis
    (?:[A-Za-z]:)?[/\\]     # the drive and root
    (?:[^\s/\\]+[/\\])*     # the directories
    (?=[^\s/\\])            # before the last component
    """,
    re.VERBOSE,
)


def make_relative(path: Path, directory: Path) -> str:
    """Return `path` relative to `directory`, or to "~" if only `path` is under the home."""
    path = path.absolute()
    home = expand_user("~")
    is_in_home = path.is_relative_to(home) and home != home.parent
    if is_in_home and not directory.resolve().is_relative_to(home.resolve()):
        return f"~/{path.relative_to(home).as_posix()}"
    with suppress(ValueError):  # on another drive
        relative_path = Path(os.path.relpath(get_canonical_path(path), directory.resolve()))
        prefix = "" if relative_path.parts[:1] == ("..",) else "./"
        return prefix + relative_path.as_posix()
    return str(path)


def make_weights_relative(recipe: FeatureRecipe, directory: Path) -> FeatureRecipe:
    def convert_entry(entry: str) -> str:
        return make_relative(Path(entry), directory) if Path(entry).is_absolute() else entry

    return _convert_weights(recipe, convert_entry)


def make_weights_absolute(recipe: FeatureRecipe, directory: Path) -> FeatureRecipe:
    def convert_entry(entry: str) -> str:
        is_relative = entry.startswith(("./", "../", "~/"))
        return os.path.normpath(directory.resolve() / expand_user(entry)) if is_relative else entry

    return _convert_weights(recipe, convert_entry)


def _convert_weights(recipe: FeatureRecipe, convert_entry: Callable[[str], str]) -> FeatureRecipe:
    entries = _WEIGHTS_SEPARATOR.split(recipe.weights)
    return recipe.model_copy(update={"weights": "+".join(map(convert_entry, entries))})


def hide_directories(message: str) -> str:
    """Shorten each absolute path in `message` to its last component."""
    home = expand_user("~")
    if home != home.parent:  # the pattern would miss a home directory that contains spaces
        message = message.replace(f"{home}{os.sep}", os.sep)
    return _ABSOLUTE_PATH_DIRECTORIES.sub("", message)
