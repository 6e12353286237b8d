"""What a command imports and prints in a new process."""

import os
import subprocess
import sys
from contextlib import closing
from functools import partial

import pytest

from extract.common.worker_pool import WorkerProcess
from extract.video.decoding import read_duration
from tests.commands import build_arguments
from tests.videos import make_moving_images, write_video

HEAVY_MODULES = {"torch", "numpy", "pandas", "pydantic", "av"}
IMPORT_TIME_PREFIX = "import time:"  # of the lines that PYTHONPROFILEIMPORTTIME adds to stderr


@pytest.fixture
def shadowing_directory(tmp_path):
    """A directory with a video, and with user modules that have the names of two packages."""
    for package in ("extract", "detect"):
        (tmp_path / f"{package}.py").write_text("raise SystemExit('the user module ran')")
    write_video(tmp_path / "v.mp4", make_moving_images(40))
    return tmp_path


def run_python(*arguments, directory=None, **environment_variables):
    command = [sys.executable, *arguments]
    environment = os.environ | environment_variables
    return subprocess.run(command, cwd=directory, env=environment, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("arguments", "expected_word", "expected_modules"),
    [(["--help"], "export-labels", set()), (["run", "--help"], "--crop", {"pydantic"})],
)
def test_help_imports_no_heavy_module(arguments, expected_word, expected_modules):
    script = (
        "import sys; from pipeline.cli.app import run_command; "
        "run_command(sys.argv[1:]); print(*sys.modules)"
    )
    process = run_python("-c", script, *arguments)
    assert process.returncode == 0, process.stderr
    words = process.stdout.split()
    assert expected_word in words
    assert HEAVY_MODULES.intersection(words) == expected_modules


def test_command_ignores_user_modules_and_prints_only_its_log(shadowing_directory, tiny_backbone):
    arguments = build_arguments("extract", videos="v.mp4", out="out", **tiny_backbone)
    process = run_python(
        "-m", "pipeline", *arguments, directory=shadowing_directory, PYTHONPROFILEIMPORTTIME="1"
    )
    assert process.returncode == 0, process.stderr
    module_names = []
    for line in process.stderr.splitlines():
        if line.startswith(IMPORT_TIME_PREFIX):
            module_names.append(line.rpartition("|")[2].strip())
        else:
            assert line.startswith(("Preparing", "Extracting", "Not using"))
    assert module_names.count("av") == 2  # in the command and in its one decoder
    assert "cv2" not in module_names


def test_python_api_names_shadowing_file(shadowing_directory):
    process = run_python("-c", "from pipeline import run", directory=shadowing_directory)
    assert f"{shadowing_directory / 'extract.py'} hides actionspan's package" in process.stderr
    assert "the user module ran" not in process.stderr


def test_worker_process_ignores_user_modules(shadowing_directory, monkeypatch):
    monkeypatch.syspath_prepend(shadowing_directory)
    monkeypatch.chdir(shadowing_directory)
    with closing(WorkerProcess("decoder")) as worker:
        (duration_seconds,) = worker.run_call(partial(read_duration, shadowing_directory / "v.mp4"))
    assert duration_seconds == pytest.approx(40 / 30, abs=0.01)


def test_importing_openvino_runner_runs_first_inference():
    pytest.importorskip("openvino")
    script = """
import sys
sys.modules["openvino_telemetry"] = None
import openvino

original_infer = openvino.InferRequest.infer

def log_inference(*args, **kwargs):
    print("infer")
    return original_infer(*args, **kwargs)

openvino.InferRequest.infer = log_inference
import extract.runtime.openvino_runner
"""
    assert run_python("-c", script).stdout == "infer\n"


def test_import_limits_openmp_spinning_unless_configured(monkeypatch):
    monkeypatch.delenv("GOMP_SPINCOUNT", raising=False)
    script = "import os, pipeline; print(os.environ.get('GOMP_SPINCOUNT'))"
    assert run_python("-c", script).stdout == "1000\n"
    assert run_python("-c", script, OMP_WAIT_POLICY="ACTIVE").stdout == "None\n"
