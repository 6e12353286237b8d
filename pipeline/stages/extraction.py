"""Opening extractors, and running their plans in this process or on workers."""

from collections.abc import Sequence
from pathlib import Path

from extract.features.recipe import FeatureRecipe
from extract.features.result import ExtractionResult
from extract.jobs.extractor import Extractor
from extract.jobs.journal_tables import record_source
from extract.jobs.planner import ExtractionPlan
from extract.jobs.state import start_extraction
from extract.settings import ExtractSettings
from pipeline.cluster.local_workers import LocalWorkers
from pipeline.cluster.settings import ExecutionTarget
from pipeline.cluster.workers import create_tasks, distribute_jobs


def open_extractor(
    settings: Sequence[ExtractSettings],
    target: ExecutionTarget,
    stored_recipes: Sequence[FeatureRecipe] = (),
) -> Extractor:
    """With workers, this process loads the weights only to download and hash them."""
    if target.slurm:
        from pipeline.cluster.slurm import require_slurm

        require_slurm()
    elif target.is_distributed:
        from extract.runtime.devices import list_devices

        list_devices(target.devices)
    device = "cpu" if target.is_distributed else target.devices[0]
    return Extractor(settings, device, stored_recipes)


def execute_extraction(
    plan: ExtractionPlan,
    extractor: Extractor,
    target: ExecutionTarget,
    source_paths: Sequence[Path],
) -> ExtractionResult:
    for cache, settings in zip(plan.caches, plan.settings, strict=True):
        record_source(cache, source_paths, settings, plan.journal)
    with extractor:
        state = start_extraction(plan, extractor.decoders)
        if not (state.jobs and target.is_distributed):
            return extractor.execute_jobs(state)
    if target.slurm is None:
        from extract.runtime.devices import list_devices

        distribute_jobs(state, LocalWorkers(list_devices(target.devices)))
        return state.result
    from pipeline.cluster.slurm import SlurmWorkers

    workers = SlurmWorkers(target.slurm, target.devices[0], state)
    if target.slurm.detach:
        workers.start_tasks(create_tasks(state, state.jobs, workers.worker_count))
        state.result.pending = len({job.video for job in state.jobs})
    else:
        distribute_jobs(state, workers)
    return state.result
