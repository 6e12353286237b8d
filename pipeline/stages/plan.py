"""A command's plan, and its execution. Planning writes nothing under the output directory."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from extract.common.files import require_creatable
from extract.features.cache import FeatureSet
from extract.features.finetune_metadata import apply_finetuned_defaults
from extract.features.journal import Journal
from extract.features.result import ExtractionResult
from extract.jobs.extractor import Extractor
from extract.jobs.planner import ExtractionPlan, retry_stale_plans
from extract.jobs.shards import Shard, ShardPlan, plan_shards, record_shards
from extract.jobs.video_ids import VideoIdPlan, plan_video_ids, reserve_video_ids
from extract.video.discovery import find_videos
from pipeline.cluster.settings import ExecutionTarget, resolve_target
from pipeline.options.arguments import Names
from pipeline.options.recipe import Recipe
from pipeline.stages.extraction import execute_extraction, open_extractor

if TYPE_CHECKING:  # these import torch, which `extract` does not need if every video is cached
    from pipeline.stages.classification import HeadClassifier
    from pipeline.stages.detection import DetectionPlan
    from pipeline.stages.results import RunResult
    from pipeline.stages.training import TrainingPlan


@dataclass(frozen=True, kw_only=True)
class Plan:
    recipe: Recipe
    target: ExecutionTarget
    output_directory: Path
    source_paths: tuple[Path, ...] = ()
    video_ids: VideoIdPlan | None = None
    shards: ShardPlan | None = None
    extractions: tuple[ExtractionPlan, ...] = ()
    extractors: tuple[Extractor, ...] = ()  # one for each extraction, with the loaded weights
    features: FeatureSet | None = None  # existing caches, in place of extractions
    training: TrainingPlan | None = None
    detection: DetectionPlan | None = None
    classifier: HeadClassifier | None = None
    output_paths: tuple[Path, ...] = ()  # the result files and the report
    notice: str = ""  # precedes the explanation of the results


@dataclass(frozen=True)
class PlanResult:
    extraction: ExtractionResult
    run_result: RunResult | None  # None if the plan only extracts


def plan_extract(
    exit_stack: ExitStack,
    *,
    recipe: Recipe,
    source_paths: Sequence[Path],
    cache_root: Path,
    device: Names = "auto",
    shard: Shard | None = None,
) -> Plan:
    """`exit_stack` stops the plan's decoder processes."""
    settings = apply_finetuned_defaults(recipe.extract)
    target = resolve_target(device, recipe.slurm)
    videos = find_videos(source_paths, settings.source_fps)
    extractor = exit_stack.enter_context(open_extractor(settings.split_by_backbone(), target))
    require_creatable(cache_root)
    journal = Journal(cache_root)
    video_ids = plan_video_ids(videos, cache_root, journal)
    videos = list(video_ids.videos)
    shards = None
    if shard:
        shards = plan_shards(videos, shard, cache_root, journal, extractor.decoders)
        videos = shards.select_videos(videos)
    return Plan(
        recipe=recipe,
        target=target,
        output_directory=cache_root,
        source_paths=tuple(source_paths),
        video_ids=video_ids,
        shards=shards,
        extractions=(extractor.plan_extraction(videos, cache_root, journal),),
        extractors=(extractor,),
    )


def execute_plan(plan: Plan) -> PlanResult:
    """Raise StalePlanError if another process has changed the cache in a way that matters."""
    if plan.video_ids:
        reserve_video_ids(plan.video_ids)
    if plan.shards:
        record_shards(plan.shards)
    if plan.features is None:
        results = [
            execute_extraction(extraction_plan, extractor, plan.target, plan.source_paths)
            for extraction_plan, extractor in zip(plan.extractions, plan.extractors, strict=True)
        ]
        extraction = ExtractionResult.merge_results(results)
    else:
        extraction = ExtractionResult(plan.features.caches)
    if not (plan.training or plan.detection or plan.classifier):
        return PlanResult(extraction, None)
    from pipeline.stages.run_execution import execute_detection

    return PlanResult(extraction, execute_detection(plan, extraction))


def plan_and_execute(create_plan: Callable[[ExitStack], Plan]) -> PlanResult:
    """Plan again whenever the plan turns out to be stale."""

    def execute_attempt() -> PlanResult:
        with ExitStack() as exit_stack:
            return execute_plan(create_plan(exit_stack))

    return retry_stale_plans(execute_attempt)
