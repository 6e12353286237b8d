"""Extraction on a real Slurm cluster, whose state directory is ACTIONSPAN_TEST_SLURM.

`tests/local-cluster` starts one.
"""

import os
import shutil
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

import pipeline
from extract.common.errors import CommandError
from tests.commands import launch_cli, run_cli, wait_until
from tests.videos import make_moving_images, write_video


@pytest.fixture(autouse=True)
def cluster(monkeypatch):
    state_directory = os.environ.get("ACTIONSPAN_TEST_SLURM")
    if not state_directory:
        pytest.skip("needs the Slurm cluster that .ci/run starts: set ACTIONSPAN_TEST_SLURM")
    monkeypatch.setenv("SLURM_CONF", f"{state_directory}/slurm.conf")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    yield
    run_slurm_command("scancel", "--partition=main")
    wait_until(lambda: not query_queue())


@pytest.fixture
def options(tmp_path, tiny_backbone):
    """Both paths contain a space, which the batch script must quote."""
    video_directory = tmp_path / "my videos"
    video_path = write_video(video_directory / "short0.mp4", make_moving_images(60))
    shutil.copy(video_path, video_directory / "short1.mp4")
    paths = {"videos": video_directory, "out": tmp_path / "my out"}
    return paths | tiny_backbone | {"precision": "fp32"}


def run_slurm_command(*command):
    """Return the whitespace-separated fields of each output line."""
    stdout = subprocess.check_output(command, text=True)
    return [line.split() for line in stdout.splitlines()]


def query_queue(*flags):
    return run_slurm_command("squeue", "--noheader", *flags)


def read_task_logs(output_directory):
    return "".join(path.read_text() for path in output_directory.glob("slurm-logs/*.out"))


def kill_task(job_id):
    """Send SIGKILL directly, because scancel first gives the task KillWait seconds to finish."""
    _header, *rows = run_slurm_command("scontrol", "listpids", f"{job_id}.0")
    for pid, *_ in rows:
        with suppress(OSError):  # the process has exited
            if b"submitit" in Path(f"/proc/{pid}/cmdline").read_bytes():
                os.kill(int(pid), signal.SIGKILL)


def test_killed_and_requeued_tasks_give_same_features_as_local_run(options, tmp_path):
    for seed in range(2):
        write_video(options["videos"] / f"long{seed}.mp4", make_moving_images(600, seed), fps=2)
    expected = pipeline.extract(**options | {"out": tmp_path / "local"}).features
    process = launch_cli("extract", **options, partition="main", workers=2, device="cpu")
    # Each task starts with its long video.
    wait_until(lambda: read_task_logs(options["out"]).count("Extracting 2 videos") == 2)
    (_, killed_job_id), (requeued_task_id, _) = query_queue("--array", "--format=%i %A")
    kill_task(killed_job_id)
    # Slurm sends this signal before pre-emption or a timeout.
    run_slurm_command("scancel", "--signal=USR2", requeued_task_id)
    wait_until(lambda: query_queue("--states=PENDING"), timeout_seconds=30)
    assert not list(options["out"].glob("*/long*.h5"))
    run_slurm_command("scontrol", "update", f"jobid={requeued_task_id}", "StartTime=now+6")

    _, stderr = process.communicate(timeout=200)
    assert process.returncode == 0, stderr
    assert "Starting again on 2 videos" in stderr
    assert "Requeued job" in read_task_logs(options["out"])
    result = pipeline.extract(**options)
    assert result.reused == 4
    for video_id in expected.ids:
        actual_rows = result.features.read(video_id).features
        assert np.allclose(actual_rows, expected.read(video_id).features, atol=1e-5)


def test_rerun_monitors_detached_job_and_stops_when_it_is_cancelled(options, capsys):
    options |= {"partition": "main", "device": "cpu", "sbatch": "hold"}
    assert run_cli("extract", **options, detach=True) == 0
    assert "Slurm has 2 videos to do" in capsys.readouterr().out
    assert pipeline.status(options["out"])[0].missing == ["short0", "short1"]
    process = launch_cli("extract", **options)
    # The line says whether it submitted a job or found one.
    job_line = next(line for line in process.stderr if "Slurm job" in line)
    assert "already running" in job_line
    ((array_id,),) = query_queue("--format=%F")
    run_slurm_command("scancel", array_id)
    assert process.wait(timeout=60) == 1
    assert "was cancelled" in process.stderr.read()
    assert not query_queue()


def test_extract_reports_sbatch_error(options):
    with pytest.raises(CommandError, match=r"(?i)invalid partition"):
        pipeline.extract(**options, partition="absent", device="cpu")


def test_extract_rejects_newline_in_log_path(options, tmp_path):
    """In the batch script, the text after the newline would be a command."""
    options["out"] = tmp_path / "a\ntouch x"
    with pytest.raises(CommandError, match="cannot log to a path"):
        pipeline.extract(**options, partition="main", device="cpu")
