"""The `extract` command."""

from functools import partial
from typing import TYPE_CHECKING, Annotated, Unpack

from extract.common.markers import Flag
from pipeline.options.arguments import (
    parse_path,
    parse_video_sources,
)
from pipeline.options.flags import (
    CacheRootFlag,
    DevicesFlag,
    RecipeFlag,
    VideosFlag,
)
from pipeline.options.parameters import get_table_names, use_settings

if TYPE_CHECKING:
    from extract.features.result import ExtractionResult
    from pipeline.options.keywords import ExtractOptions


@use_settings("extract", "slurm")
def extract(
    videos: VideosFlag,
    out: CacheRootFlag,
    *,
    recipe: RecipeFlag = None,
    device: DevicesFlag = "auto",
    shard: Annotated[str | None, Flag("I/N extracts part I of N, counting from 0.")] = None,
    **options: Unpack[ExtractOptions],
) -> ExtractionResult:
    """Cache the features of videos. Run it again to redo what is stale or missing."""
    from extract.jobs.shards import parse_shard
    from pipeline.options.recipe import resolve_settings
    from pipeline.stages.plan import plan_and_execute, plan_extract

    create_plan = partial(
        plan_extract,
        recipe=resolve_settings(recipe, options, get_table_names(extract)),
        source_paths=parse_video_sources(videos),
        cache_root=parse_path(out),
        device=device,
        shard=None if shard is None else parse_shard(shard),
    )
    return plan_and_execute(create_plan).extraction
