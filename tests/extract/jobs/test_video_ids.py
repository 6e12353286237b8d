"""Video ids and source paths. The feature files are written directly, so no video is decoded."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from extract.features.cache import open_features
from extract.features.id_registry import get_source_paths
from extract.features.journal import STATE_DIRECTORY_NAME, Journal
from extract.features.storage import FeatureFile, Provenance, write_features
from extract.jobs.planner import retry_stale_plans
from extract.jobs.source_videos import find_changed_videos, find_source_videos, read_source_paths
from extract.jobs.video_ids import plan_video_ids, reserve_video_ids
from extract.video.discovery import find_videos
from extract.video.identity import iterate_content_digests
from tests.features import RECIPE, TIMELINE


@pytest.fixture
def cache_root(tmp_path):
    return tmp_path / "out"


def write_file(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path


def resolve_videos(source_path, cache_root):
    """Return the videos at `source_path` with their final ids, which this reserves."""
    videos = find_videos(source_path)

    def plan_and_reserve_ids():
        plan = plan_video_ids(videos, cache_root, Journal(cache_root))
        reserve_video_ids(plan)
        plan.journal.flush_entries()
        return plan.videos

    return retry_stale_plans(plan_and_reserve_ids)


def build_provenance(video, cache_root):
    source_paths = get_source_paths(video.path, cache_root)
    *_, content_digest = iterate_content_digests(video.path)
    return Provenance(
        fingerprint=video.compute_fingerprint(),
        device="cpu",
        precision="fp32",
        batch_size=1,
        source=source_paths.source,
        relative_source=source_paths.relative_source,
        source_mtime_ns=video.path.stat().st_mtime_ns,
        content_digest=content_digest,
    )


def cache_videos(source_path, cache_root):
    """Write a feature file for each video, and return the ids in the order of the paths."""
    videos = resolve_videos(source_path, cache_root)
    for video in videos:
        provenance = build_provenance(video, cache_root)
        feature_file = FeatureFile(np.zeros((1, 2)), 1.0, TIMELINE, RECIPE, provenance)
        write_features(cache_root / RECIPE.directory_name / f"{video.id}.h5", feature_file)
    return [video.id for video in videos]


@pytest.mark.parametrize("should_delete_state", [False, True])
def test_ids_are_stable_when_videos_are_added_moved_or_rewritten(
    tmp_path, cache_root, should_delete_state
):
    inbox = tmp_path / "inbox"

    def add_day(day):
        write_file(inbox / day / "cam1.mp4", day.encode())
        if should_delete_state:
            shutil.rmtree(cache_root / STATE_DIRECTORY_NAME, ignore_errors=True)
        return cache_videos(inbox, cache_root)

    assert add_day("d1") == ["cam1"]
    assert add_day("d2") == ["cam1", "d2/cam1"]
    shutil.move(inbox, tmp_path / "archive")
    assert add_day("d3") == ["d3/cam1"]
    assert cache_videos(tmp_path / "archive" / "d2", cache_root) == ["d2/cam1"]
    write_file(inbox / "d3" / "cam1.mp4", b"rewritten")
    assert add_day("d4") == ["d3/cam1", "d4/cam1"]


def test_new_video_at_previous_path_of_moved_video_gets_new_id(tmp_path, cache_root):
    path = write_file(tmp_path / "inbox" / "cam1.mp4", b"first")
    cache_videos(path, cache_root)
    moved_path = path.rename(tmp_path / "cam1.mp4")
    (moved_video,) = resolve_videos(moved_path, cache_root)  # its feature file is not rewritten
    assert moved_video.id == "cam1"
    write_file(path, b"second")
    assert cache_videos(path, cache_root) == ["inbox/cam1"]
    assert not find_changed_videos(open_features([cache_root]))
    # Without the registry, which recorded the move, both feature files name `path`.
    shutil.rmtree(cache_root / STATE_DIRECTORY_NAME)
    assert not find_changed_videos(open_features([cache_root]))


def test_video_under_retargeted_symlink_gets_new_id(tmp_path, cache_root):
    symlink_path = tmp_path / "latest"
    video_ids = []
    for day in ("d1", "d2"):
        write_file(tmp_path / day / "cam1.mp4", day.encode())
        symlink_path.unlink(missing_ok=True)
        symlink_path.symlink_to(day)
        video_ids += cache_videos(symlink_path, cache_root)
    assert video_ids == ["cam1", "d2/cam1"]


def test_directory_with_one_identical_video_is_not_treated_as_moved(tmp_path, cache_root):
    for day in ("d1", "d2"):
        write_file(tmp_path / day / "calibration.mp4", b"identical")
        write_file(tmp_path / day / "cam1.mp4", day.encode())
    cache_videos(tmp_path / "d1", cache_root)
    assert cache_videos(tmp_path / "d2", cache_root) == ["calibration", "d2/cam1"]


def test_concurrent_commands_reserve_different_ids(tmp_path, cache_root):
    paths = [write_file(tmp_path / f"d{day}" / "cam1.mp4", bytes([day])) for day in range(8)]

    def resolve_id(path):
        (video,) = resolve_videos(path, cache_root)
        return video.id

    with ThreadPoolExecutor(len(paths)) as executor:
        video_ids = list(executor.map(resolve_id, paths))
    assert len(set(video_ids)) == len(paths)
    assert list(map(resolve_id, paths)) == video_ids


def test_planning_ids_does_not_create_cache_root(tmp_path, cache_root):
    videos = find_videos(write_file(tmp_path / "a.mp4", b"a"))
    plan = plan_video_ids(videos, cache_root, Journal(cache_root))
    assert plan.videos == tuple(videos)
    assert not cache_root.exists()


def test_source_videos_are_found_in_moved_project_without_journal(tmp_path):
    old_project = tmp_path / "old"
    for video_id in ("a", "b"):
        write_file(old_project / "videos" / f"{video_id}.mp4", video_id.encode())
    cache_videos(old_project / "videos", old_project / "out")
    new_project = old_project.rename(tmp_path / "new")
    cache_root = new_project / "out"
    shutil.rmtree(cache_root / STATE_DIRECTORY_NAME)
    replaced_path = write_file(new_project / "videos" / "b.mp4", b"replaced")
    unchanged_video, _ = find_videos(new_project / "videos")
    assert read_source_paths(cache_root)["b"] == replaced_path
    assert find_source_videos(cache_root) == {"a": unchanged_video}
    assert list(find_changed_videos(open_features([cache_root]))) == ["b"]


def test_find_changed_videos_reports_edit_but_not_touch_or_deletion(tmp_path, cache_root):
    content = bytearray(3_000_000)
    path = write_file(tmp_path / "a.mp4", content)
    cache_videos(path, cache_root)
    features = open_features([cache_root])
    os.utime(path, (1, 1))
    assert not find_changed_videos(features)

    content[50_000] = 1  # outside the fingerprinted blocks
    path.write_bytes(content)
    (video,) = find_videos(path)
    assert video.compute_fingerprint() == features.get_metadata("a").fingerprint
    assert str(path) in find_changed_videos(features)["a"]
    path.unlink()
    assert not find_changed_videos(features)
