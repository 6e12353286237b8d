"""Repeating `extract` completes and repairs a cache, whatever interrupted or damaged it."""

import json
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch

import pipeline
from extract.common import worker_pool
from extract.common.errors import InputError
from extract.features.cache import open_features
from extract.features.journal import Journal, read_file_signature
from extract.jobs import executor, precision_samples, shards
from extract.jobs.journal_tables import get_files_table_name, update_entry
from extract.video import reader
from tests.commands import build_arguments, launch_cli, run_cli, wait_until
from tests.extract import faulty_decoder
from tests.videos import make_flat_image, make_moving_images, read_source_frames, write_video

VIDEO_IDS = [f"v{index}" for index in range(6)]


@pytest.fixture(scope="module")
def reference_directory(tmp_path_factory, tiny_backbone):
    """Videos, and their features from one uninterrupted process."""
    directory = tmp_path_factory.mktemp("reference")
    for seed, video_id in enumerate(VIDEO_IDS):
        images = make_moving_images(40 + 30 * seed, seed)
        write_video(directory / "videos" / f"{video_id}.mp4", images)
    pipeline.extract(directory / "videos", directory / "out", precision="fp32", **tiny_backbone)
    return directory


@pytest.fixture
def options(reference_directory, tmp_path, tiny_backbone):
    video_directory = shutil.copytree(reference_directory / "videos", tmp_path / "videos")
    paths = {"videos": video_directory, "out": tmp_path / "out"}
    return paths | tiny_backbone | {"precision": "fp32"}


@pytest.fixture
def complete_cache(reference_directory, options):
    shutil.copytree(reference_directory / "out", options["out"])
    (cache,) = pipeline.extract(**options).caches
    return cache


def assert_cache_complete(reference_directory, options, video_ids=VIDEO_IDS):
    actual = open_features([options["out"]])
    expected = open_features([reference_directory / "out"])
    assert list(actual.ids) == sorted(video_ids)
    for video_id in video_ids:
        original_id = video_id.partition("_")[0]
        expected_rows = expected.read(original_id).features
        assert actual.read(video_id).features == pytest.approx(expected_rows, abs=1e-5)


def add_video_copies(options, copy_count):
    """Copy v5 to v5_0, v5_1 ... and return the ids of all the videos."""
    copy_ids = [f"v5_{index}" for index in range(copy_count)]
    for video_id in copy_ids:
        shutil.copy(options["videos"] / "v5.mp4", options["videos"] / f"{video_id}.mp4")
    return VIDEO_IDS + copy_ids


def find_feature_files(options):
    return set(options["out"].glob("*/*.h5"))


def list_descendant_pids(pid):
    descendant_pids = []
    for path in Path(f"/proc/{pid}/task").glob("*/children"):
        for child_pid in map(int, path.read_text().split()):
            descendant_pids += [child_pid, *list_descendant_pids(child_pid)]
    return descendant_pids


def is_running(pid):
    try:
        return ") Z " not in Path(f"/proc/{pid}/stat").read_text()  # Z is the zombie state
    except OSError:
        return False


def corrupt_rows_silently(cache, video_id):
    """Simulate a disk error, after which the file's signature still equals the journal's."""
    path = cache.path(video_id)
    content = path.read_bytes()
    offset = content.index(cache.read(video_id).features.tobytes())
    path.write_bytes(content[:offset] + b"\x01\x02\x03\x04" + content[offset + 4 :])
    journal = Journal(cache.folder.parent)
    update_entry(journal, get_files_table_name(cache), video_id, stamp=read_file_signature(path))
    journal.flush_entries()


def test_shards_cover_all_videos_in_any_start_order(reference_directory, options, monkeypatch):
    (options["videos"] / "bad.mp4").write_text("not a video")
    results = {2: pipeline.extract(**options, shard="2/3")}
    # Later shards must use the recorded assignment, because their probes could differ.
    monkeypatch.delattr(shards, "probe_videos")
    for shard_index in (0, 1):
        results[shard_index] = pipeline.extract(**options, shard=f"{shard_index}/3")
    video_ids = []
    for result in results.values():
        video_ids += [*result.durations, *result.failures]
    assert sorted(video_ids) == ["bad", *VIDEO_IDS]
    assert pipeline.extract(**options, shard="0/3").reused == len(results[0].durations) == 2
    assert_cache_complete(reference_directory, options)


def test_extract_resubmits_videos_of_killed_worker(reference_directory, options):
    video_ids = add_video_copies(options, 20)
    # Its header is valid, so only the worker that decodes it finds the error.
    corrupt_path = write_video(options["videos"] / "corrupt.mkv", make_moving_images(150))
    content = corrupt_path.read_bytes()
    corrupt_path.write_bytes(content[:4000].ljust(len(content), b"\0"))
    process = launch_cli("extract", **options, device="cpu,cpu")
    wait_until(lambda: find_feature_files(options))
    # A worker has decoder processes, and a decoder has no children.
    worker_pids = [pid for pid in list_descendant_pids(process.pid) if list_descendant_pids(pid)]
    os.kill(worker_pids[0], signal.SIGKILL)
    _, stderr = process.communicate()
    assert process.returncode == 1
    assert "A worker exited early" in stderr
    assert "1 video failed:\n  corrupt:" in stderr
    assert_cache_complete(reference_directory, options, video_ids)


@pytest.mark.parametrize(
    ("signal_number", "device", "expected_exit_code"),
    [
        (signal.SIGINT, "cpu", 128 + signal.SIGINT),
        (signal.SIGTERM, "cpu,cpu", 128 + signal.SIGTERM),
        (signal.SIGKILL, "cpu,cpu", -signal.SIGKILL),
    ],
    ids=["SIGINT", "SIGTERM", "SIGKILL"],
)
def test_signal_stops_all_descendant_processes(options, signal_number, device, expected_exit_code):
    add_video_copies(options, 100)
    process = launch_cli("extract", **options, device=device)
    wait_until(lambda: find_feature_files(options))
    descendant_pids = list_descendant_pids(process.pid)
    process.send_signal(signal_number)
    _, stderr = process.communicate(timeout=30)  # any surviving descendant keeps stderr open
    assert "Traceback" not in stderr
    assert descendant_pids
    assert process.returncode == expected_exit_code
    wait_until(lambda: not any(map(is_running, descendant_pids)), timeout_seconds=10)
    assert len(find_feature_files(options)) < 100


def test_killed_concurrent_processes_leave_valid_cache(reference_directory, options):
    video_ids = add_video_copies(options, 40)
    rng = random.Random(0)
    processes = [launch_cli("extract", **options) for _ in range(2)]
    previous_files = set()
    for process in processes:
        wait_until(lambda files=previous_files: find_feature_files(options) - files)
        time.sleep(rng.uniform(0, 0.3))
        process.kill()
        process.communicate()
        (status,) = pipeline.status(options["out"], verify=True)
        assert not status.stale
        assert not status.failed
        current_files = find_feature_files(options)
        assert previous_files < current_files
        previous_files = current_files
    assert pipeline.extract(**options).reused == len(previous_files)
    assert_cache_complete(reference_directory, options, video_ids)
    assert not list(status.folder.glob(".*"))  # temporary files


def test_decoder_crash_or_timeout_fails_only_its_video(reference_directory, options, monkeypatch):
    for video_id in ("crash", "hang"):
        shutil.copy(options["videos"] / "v3.mp4", options["videos"] / f"{video_id}.mp4")
    monkeypatch.setattr(worker_pool, "IDLE_TIMEOUT_SECONDS", 5)
    monkeypatch.setattr(executor, "decode_video", faulty_decoder.decode_video)
    monkeypatch.setattr(precision_samples, "read_window_near", faulty_decoder.read_window_near)
    assert pipeline.extract(**options).failures == {
        "crash": "the decoder crashed (Segmentation fault)",
        "hang": "the decoder hung for 5 s",
    }
    assert_cache_complete(reference_directory, options)
    (status,) = pipeline.status(options["out"])
    assert status.failed.keys() == {"crash", "hang"}


def test_features_do_not_depend_on_decoder_count(reference_directory, options, monkeypatch):
    monkeypatch.setattr(executor, "_count_decoders", lambda _: 3)
    assert not pipeline.extract(**options).failures
    assert_cache_complete(reference_directory, options)


def test_status_reports_done_missing_failed_and_stale_videos(options, capsys):
    (options["videos"] / "empty.mp4").touch()
    (cache,) = pipeline.extract(**options).caches
    write_video(options["videos"] / "v0.mp4", make_moving_images(60, seed=9))
    shutil.copy(options["videos"] / "v2.mp4", options["videos"] / "new.mp4")
    cache.path("v1").write_bytes(b"truncated")

    assert run_cli("status", features=options["out"], json=True) == 0
    (status,) = json.loads(capsys.readouterr().out)["caches"]
    assert status["done"] == VIDEO_IDS[2:]
    assert status["missing"] == ["new"]
    assert status["failed"] == {"empty": "the file is empty (0 bytes)"}
    assert status["stale"]["v0"] == "the video has changed"
    assert "damaged" in status["stale"]["v1"]
    assert 4 < status["video_seconds_left"] < 15
    expected_seconds = status["video_seconds_left"] / status["throughput"]
    assert status["seconds_left"] == pytest.approx(expected_seconds)
    assert run_cli("status", out=cache.folder) == 0
    assert "empty: the file is empty" in capsys.readouterr().out

    assert pipeline.extract(**options).reused == 4
    assert pipeline.status(options["out"])[0].done == ["new", *VIDEO_IDS]


def test_extract_repairs_silent_corruption_after_verify(
    reference_directory, options, complete_cache
):
    corrupt_rows_silently(complete_cache, "v1")
    assert not pipeline.status(options["out"])[0].stale
    assert list(pipeline.status(options["out"], verify=True)[0].stale) == ["v1"]
    assert pipeline.extract(**options).reused == 5
    assert_cache_complete(reference_directory, options)


def test_extract_repairs_silent_corruption_after_detect(
    reference_directory, options, complete_cache, tmp_path
):
    labels_path = tmp_path / "labels.csv"
    labels_path.write_text("video,start,end,label\nv5,1,3,wave")
    recipe_path = tmp_path / "recipe.toml"
    recipe_path.write_text("model = {width = 8, members = 1}\ntraining = {epochs = 1}")
    training = pipeline.train(
        options["out"], labels_path, tmp_path / "model", recipe=recipe_path, subset="all"
    )
    corrupt_rows_silently(complete_cache, "v1")
    assert pipeline.extract(**options).reused == 6

    failures = pipeline.detect(options["out"], training.checkpoint).failures
    assert list(failures) == ["v1"]
    assert "damaged" in failures["v1"]
    assert pipeline.extract(**options).reused == 5
    assert_cache_complete(reference_directory, options)


def test_complete_cache_needs_no_torch_even_after_move(reference_directory, options):
    shutil.copytree(reference_directory / "out", options["out"])
    (options["videos"] / "bad.mp4").write_text("not a video")
    script = (
        "import sys; from pipeline.cli.app import run_command; "
        "run_command(sys.argv[1:]); print(*sys.modules)"
    )
    for arguments, expected_text in [
        (build_arguments("extract", **options), "6 videos"),
        (["status", options["out"]], "done     6"),
    ]:
        stdout = subprocess.check_output([sys.executable, "-c", script, *arguments], text=True)
        assert expected_text in stdout
        assert "torch" not in stdout.split()


def test_changed_weights_at_same_path_get_new_cache(options, tmp_path):
    state_dict = torch.load(options["weights"])
    options |= {"weights": tmp_path / "weights.pt", "videos": options["videos"] / "v0.mp4"}
    for _ in range(2):
        state_dict["bn1.bias"] += 1
        torch.save(state_dict, options["weights"])
        assert not pipeline.extract(**options).reused
    assert len(pipeline.status(options["out"])) == 2


@pytest.mark.parametrize(
    ("limit_name", "limit", "expected_message"),
    [("MAX_PIXELS", 3000, "64x48; the limit"), ("MAX_HOURS", 1e-4, "lasts")],
)
def test_reader_checks_limits_on_open(tmp_path, monkeypatch, limit_name, limit, expected_message):
    video_path = write_video(tmp_path / "v.mp4", [make_flat_image(9)] * 30)
    assert len(read_source_frames(video_path)) == 30
    monkeypatch.setattr(reader, limit_name, limit)
    with pytest.raises(InputError, match=expected_message):
        reader.VideoReader(video_path)
