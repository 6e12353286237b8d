"""The `status` command."""

from typing import TYPE_CHECKING, Annotated

from extract.common.markers import Flag
from pipeline.options.arguments import PathLike, Paths, parse_path, parse_video_sources

if TYPE_CHECKING:
    from pipeline.stages.status import CacheStatus


def status(
    features: Annotated[
        PathLike,
        Flag("A cache, or the --out of extract or run.", aliases=("--out",), is_positional=True),
    ],
    *,
    videos: Annotated[
        Paths | None, Flag("The videos to expect. If unset, those that extraction was given.")
    ] = None,
    verify: Annotated[bool, Flag("Read every feature file in full.")] = False,
) -> list[CacheStatus]:
    """Show which videos are done, stale, failed or missing, and the remaining time."""
    from pipeline.stages.status import read_cache_statuses

    source_paths = None if videos is None else parse_video_sources(videos)
    return read_cache_statuses(parse_path(features), source_paths, verify=verify)
