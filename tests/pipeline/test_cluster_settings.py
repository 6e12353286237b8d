"""Validating the cluster flags, and deriving sbatch's parameters. These need no Slurm cluster."""

from pathlib import Path

import pytest

import pipeline
from extract.common.errors import CommandError
from extract.features.cache import Cache
from extract.features.journal import Journal
from extract.features.result import ExtractionResult
from extract.jobs.state import ExtractionState
from pipeline.cluster import slurm
from pipeline.cluster.settings import SlurmSettings
from tests.features import RECIPE

CACHE_ROOT = Path("/project/features")  # a constant, because the job name is a hash of it


def build_sbatch_parameters(device, **options):
    result = ExtractionResult((Cache(CACHE_ROOT / "toy", RECIPE),), durations={"b": 1, "a": 2})
    state = ExtractionState((), Journal(CACHE_ROOT), result)
    settings = SlurmSettings(partition="main", **options)
    return slurm.SlurmWorkers(settings, device, state)._build_parameters()


def test_sbatch_parameters_include_settings_and_environment(monkeypatch):
    monkeypatch.setattr(slurm, "get_import_environment", lambda: {"PYTHONPATH": "/my code"})
    sbatch_options = ["--account=lab", "mail-type=END", "comment=a=b", "exclusive"]
    assert build_sbatch_parameters("auto", workers=3, minutes=30, sbatch=sbatch_options) == {
        "job_name": "actionspan-39e00bb5b85f",
        "partition": "main",
        "time": 30,
        "gres": "gpu:1",
        "cpus_per_task": 8,
        "mem": "16G",
        "array_parallelism": 3,
        "wckey": None,
        "stderr_to_stdout": True,
        "additional_parameters": {
            "account": "lab",
            "mail_type": "END",
            "comment": "a=b",
            "exclusive": True,
        },
        "setup": ["export PYTHONPATH='/my code'", "export HF_HUB_OFFLINE=1"],
        "srun_args": ["--cpus-per-task=8"],
    }


@pytest.mark.parametrize(
    ("device", "options", "expected_gres", "expected_cpu_count", "expected_memory"),
    [
        ("auto", {}, "gpu:1", 8, "16G"),
        ("cpu", {}, None, None, None),
        ("cuda", {"gpus": 4}, "gpu:4", 32, "64G"),
        ("auto", {"gpus": 0}, None, None, None),
        ("cpu", {"gpus": 1}, "gpu:1", 8, "16G"),
        ("cpu", {"cpus": 3, "memory_gb": 5}, None, 3, "5G"),
        ("all", {"gpus": 2, "cpus": 3, "memory_gb": 5}, "gpu:2", 3, "5G"),
        ("auto", {"gpus": 2, "sbatch": "gres=gpu:a100:2"}, None, 16, "32G"),
        ("auto", {"sbatch": "gpus-per-node=1"}, None, 8, "16G"),
        ("auto", {"cpus": 3, "sbatch": "cpus-per-gpu=4"}, "gpu:1", None, "16G"),
        ("auto", {"memory_gb": 5, "sbatch": "mem-per-cpu=2G"}, "gpu:1", 8, None),
        ("auto", {"sbatch": "mem-bind=local"}, "gpu:1", 8, "16G"),
    ],
)
def test_sbatch_resources_follow_gpu_count_unless_overridden(
    device, options, expected_gres, expected_cpu_count, expected_memory
):
    parameters = build_sbatch_parameters(device, **options)
    assert parameters["gres"] == expected_gres
    assert parameters["cpus_per_task"] == expected_cpu_count
    assert parameters["mem"] == expected_memory
    if expected_cpu_count:
        assert parameters["srun_args"] == [f"--cpus-per-task={expected_cpu_count}"]
    else:
        assert "srun_args" not in parameters


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"device": "cpu,cuda:99"}, "no device cuda:99"),
        ({"partition": "p", "workers": 0}, "workers"),
        ({"partition": "p", "sbatch": "job-name=x"}, "cannot be changed"),
        ({"workers": 4}, "needs a Slurm --partition"),
        ({"partition": "p", "device": "0,1"}, "--gpus"),
        ({"partition": "p", "sbatch": "a b\\nrm"}, "name=value"),
    ],
)
def test_extract_rejects_invalid_execution_target(
    tmp_path, tiny_backbone, options, expected_message
):
    (tmp_path / "v.mp4").touch()
    with pytest.raises(CommandError, match=expected_message):
        pipeline.extract(tmp_path / "v.mp4", tmp_path / "out", **tiny_backbone, **options)
