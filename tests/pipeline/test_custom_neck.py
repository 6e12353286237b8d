"""A `module:Name` neck on the command line, where only the user's settings trigger its import."""

import json
import os
import subprocess
import sys
from typing import NamedTuple

import pytest

from tests.commands import build_arguments, run_cli
from tests.features import write_labels, write_toy_set
from tests.videos import make_moving_images, write_video

NECK_SOURCE = """
from detect.models import convnet

class Neck(convnet.Neck):
    pass
"""
RECIPE = """
[model]
detector = "user_neck:Neck"
width = 8
[training]
epochs = 1
"""
# One process runs all the commands, because importing torch takes seconds.
COMMAND_SCRIPT = """
import io, json, sys
from contextlib import redirect_stderr, redirect_stdout
from pipeline.cli.app import run_command

for arguments in json.loads(sys.argv[1]):
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()) as stderr:
        exit_code = run_command(arguments)
    print(json.dumps([exit_code, stderr.getvalue(), "user_neck" in sys.modules]))
"""


class CommandResult(NamedTuple):
    exit_code: int
    stderr: str
    is_neck_imported: bool


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """A directory with user_neck.py, features, a detector in model/, and its detections."""
    directory = tmp_path_factory.mktemp("project")
    write_labels(directory / "labels.csv", write_toy_set(directory / "features"))
    (directory / "user_neck.py").write_text(NECK_SOURCE)
    (directory / "recipe.toml").write_text(RECIPE)
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.syspath_prepend(directory)
        monkeypatch.chdir(directory)
        inputs = {"features": "features", "recipe": "recipe.toml"}
        assert run_cli("train", **inputs, annotations="labels.csv", out="model") == 0
        assert run_cli("detect", **inputs, checkpoint="model", out="expected.json") == 0
    del sys.modules["user_neck"]
    return directory


@pytest.fixture(scope="module")
def results(project):
    """Run these commands in order in a new process, in which user_neck is importable."""
    inputs = {"features": "features", "checkpoint": "model"}
    commands = {
        "report": build_arguments("report", detections="expected.json", checkpoint="model"),
        "detect": build_arguments("detect", **inputs, out="rejected.json"),
        "detect --recipe": build_arguments(
            "detect", **inputs, recipe="recipe.toml", out="actual.json"
        ),
    }
    stdout = subprocess.check_output(
        [sys.executable, "-c", COMMAND_SCRIPT, json.dumps(list(commands.values()))],
        cwd=project,
        env=os.environ | {"PYTHONPATH": os.pathsep.join([str(project), *sys.path])},
        text=True,
    )
    lines = zip(commands, stdout.splitlines(), strict=True)
    return {name: CommandResult(*json.loads(line)) for name, line in lines}


def test_run_rejects_missing_neck_module_before_extraction(tmp_path, tiny_backbone, capsys):
    video_path = write_video(tmp_path / "v.mp4", make_moving_images(40))
    labels_path = tmp_path / "labels.csv"
    labels_path.write_text("video,start,end,label\nv,0,1,wave")
    paths = {"videos": video_path, "annotations": labels_path, "out": tmp_path / "out"}
    flags = {"detector": "absent_neck:Neck", "subset": "all"}
    assert run_cli("run", **paths, **flags, **tiny_backbone) == 2
    stderr = capsys.readouterr().err
    assert "Cannot import absent_neck" in stderr
    assert "PYTHONPATH" in stderr
    assert not paths["out"].exists()


def test_report_reads_checkpoint_without_importing_neck(project, results):
    result = results["report"]
    assert result.exit_code == 0, result.stderr
    assert not result.is_neck_imported
    assert "<h2>Training</h2>" in (project / "report.html").read_text()


def test_detect_rejects_checkpoint_without_recipe(project, results):
    result = results["detect"]
    assert result.exit_code == 2
    assert 'detector = "user_neck:Neck"' in result.stderr
    assert not result.is_neck_imported
    assert not (project / "rejected.json").exists()


def test_detect_imports_neck_from_recipe(project, results):
    result = results["detect --recipe"]
    assert result.exit_code == 0, result.stderr
    assert result.is_neck_imported
    assert (project / "actual.json").read_text() == (project / "expected.json").read_text()
