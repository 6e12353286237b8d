"""Published weights, and resolving `--weights` to files."""

from dataclasses import dataclass
from pathlib import Path

from extract.backbones.downloads import download_file
from extract.common.errors import CommandError
from extract.common.files import expand_user

FACEBOOK_URL = "https://dl.fbaipublicfiles.com"
PYTORCH_URL = "https://download.pytorch.org/models"

ACTIVITYNET = "ActivityNet"
EPIC = "EPIC-KITCHENS-100"
IMAGENET = "ImageNet"
KINETICS = "Kinetics-400"
THUMOS = "THUMOS14"


@dataclass(frozen=True, kw_only=True)
class Release:
    urls: tuple[str, ...] = ()  # empty if the weights come from the Hugging Face hub
    licence: str
    classes: str | None  # the dataset of its classifier; None if the class names are unknown
    dimension: int | None = None  # None if it depends on the model
    gflop: int | None = None  # for one window of 32 frames


@dataclass(frozen=True)
class Weights:
    name: str  # a release name, or absolute paths joined by "+"
    paths: tuple[Path, ...]  # empty if the weights come from the Hugging Face hub
    release: Release | None = None

    @property
    def path(self) -> Path:
        """The weights file, for a backbone that takes exactly one."""
        if len(self.paths) != 1 or not self.paths[0].is_file():
            raise CommandError(f"--weights must be one file for this backbone, not {self.name}.")
        return self.paths[0]


def resolve_weights(name_or_paths: str | None, releases: dict[str, Release]) -> Weights:
    """Resolve a release name, downloading its files if necessary, or paths joined by "+"."""
    name_or_paths = name_or_paths or next(iter(releases))
    release_name = _find_release_name(name_or_paths.lower(), releases)
    if release_name:
        release = releases[release_name]
        return Weights(release_name, tuple(map(download_file, release.urls)), release)
    # A file name may contain "+", so the unsplit value takes precedence.
    for path_names in ([name_or_paths], name_or_paths.split("+")):
        paths = tuple(expand_user(path_name).absolute() for path_name in path_names)
        if all(path_names) and all(path.exists() for path in paths):
            return Weights("+".join(map(str, paths)), paths)
    raise CommandError(
        f"There are no weights {name_or_paths!r}. "
        f"Set --weights to an existing path or one of: {', '.join(releases)}."
    )


def _find_release_name(name: str, releases: dict[str, Release]) -> str | None:
    """If no release is named "kinetics400", that name selects the first with those classes."""
    if name in releases:
        return name
    if name == "kinetics400":
        for release_name, release in releases.items():
            if release.classes == KINETICS:
                return release_name
    return None
