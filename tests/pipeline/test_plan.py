import shutil
from contextlib import ExitStack
from dataclasses import FrozenInstanceError

import pytest

import pipeline
from extract.jobs.planner import StalePlanError
from extract.jobs.shards import Shard
from pipeline.options.recipe import resolve_settings
from pipeline.stages.plan import execute_plan, plan_and_execute, plan_extract
from pipeline.stages.run_planning import RunRequest, plan_run
from pipeline.stages.training import TrainingRequest
from tests.videos import make_moving_images, write_video

VIDEO_IDS = ["a", "b", "c"]


@pytest.fixture
def options(tiny_backbone):
    return {"precision": "fp32", **tiny_backbone}


@pytest.fixture
def video_directory(tmp_path):
    for seed, video_id in enumerate(VIDEO_IDS):
        write_video(tmp_path / "videos" / f"{video_id}.mp4", make_moving_images(40, seed))
    return tmp_path / "videos"


@pytest.fixture
def cache_root(tmp_path):
    return tmp_path / "out" / "features"


@pytest.fixture
def create_plan(video_directory, cache_root, options):
    def plan_videos(exit_stack, shard=None):
        return plan_extract(
            exit_stack,
            recipe=resolve_settings(None, options, ["extract"]),
            source_paths=[video_directory],
            cache_root=cache_root,
            shard=shard,
        )

    return plan_videos


@pytest.fixture
def exit_stack():
    with ExitStack() as stack:
        yield stack


def read_signatures(directory):
    statuses = {path: path.stat() for path in [directory, *directory.rglob("*")]}
    return {path: (status.st_size, status.st_ctime_ns) for path, status in statuses.items()}


def test_planning_does_not_create_output_directory(create_plan, exit_stack, cache_root):
    plan = create_plan(exit_stack, Shard(0, 1))
    assert [job.video.id for job in plan.extractions[0].jobs] == VIDEO_IDS
    assert not cache_root.parent.exists()
    with pytest.raises(FrozenInstanceError):
        plan.extractions = ()


def test_planning_run_leaves_existing_output_unchanged(
    video_directory, cache_root, options, exit_stack, tmp_path
):
    (cache,) = pipeline.extract(video_directory, cache_root, **options).caches
    write_video(video_directory / "a.mp4", make_moving_images(50, seed=9))
    cache.path("b").write_bytes(b"corrupt")
    (video_directory / "empty.mp4").touch()
    labels_path = tmp_path / "labels.csv"
    labels_path.write_text("video,start,end,label\na,0,1.6,wave\nb,0,1.6,wave")
    request = RunRequest(
        source_paths=[video_directory],
        output_directory=cache_root.parent,
        recipe=resolve_settings(None, options, ["extract"]),
        training=TrainingRequest(annotations=labels_path),
    )
    expected_signatures = read_signatures(cache_root.parent)
    plan = plan_run(request, exit_stack)
    assert read_signatures(cache_root.parent) == expected_signatures
    (extraction,) = plan.extractions
    assert [job.video.id for job in extraction.jobs] == ["a", "b"]
    assert [hit.video.id for hit in extraction.cache_hits] == ["c"]
    assert [file.video.id for file in extraction.invalid_files] == ["a"]
    assert [failure.video.id for failure in extraction.failures] == ["empty"]
    assert cache_root.parent / "report.html" in plan.output_paths


def test_execution_keeps_file_that_another_process_repaired(
    create_plan, exit_stack, video_directory, cache_root, options
):
    (cache,) = pipeline.extract(video_directory, cache_root, **options).caches
    write_video(video_directory / "a.mp4", make_moving_images(50, seed=9))
    plan = create_plan(exit_stack)
    pipeline.extract(video_directory, cache_root, **options)
    expected_mtime_ns = cache.path("a").stat().st_mtime_ns
    assert list(execute_plan(plan).extraction.features.ids) == VIDEO_IDS
    assert cache.path("a").stat().st_mtime_ns == expected_mtime_ns


def test_deleted_cache_hit_is_planned_again(create_plan, video_directory, cache_root, options):
    (cache,) = pipeline.extract(video_directory, cache_root, **options).caches
    plans = []

    def plan_then_delete(exit_stack):
        plans.append(create_plan(exit_stack))
        if len(plans) == 1:
            cache.path("b").unlink()
        return plans[-1]

    assert plan_and_execute(plan_then_delete).extraction.reused == 2
    assert cache.path("b").exists()


def test_execution_rejects_id_that_another_video_took(
    create_plan, exit_stack, cache_root, options, tmp_path
):
    plan = create_plan(exit_stack)
    other_path = write_video(tmp_path / "other" / "a.mp4", make_moving_images(40, seed=9))
    pipeline.extract(other_path, cache_root, **options)
    with pytest.raises(StalePlanError, match="same names"):
        execute_plan(plan)


def test_execution_rejects_shards_that_differ_from_recorded_ones(
    create_plan, exit_stack, video_directory
):
    first_plan = create_plan(exit_stack, Shard(0, 2))
    shutil.move(
        write_video(video_directory / "long.mp4", make_moving_images(200)),
        video_directory / "c.mp4",
    )
    second_plan = create_plan(exit_stack, Shard(1, 2))
    execute_plan(first_plan)
    with pytest.raises(StalePlanError, match="different shards"):
        execute_plan(second_plan)
