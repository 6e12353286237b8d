"""Fine-tuning ranks that disagree, stop responding or finish."""

import os
import shutil
import subprocess
import sys
from typing import NamedTuple

import pytest
import torch

from extract.common.errors import CommandError
from pipeline.finetuning.distributed import DistributedContext
from tests.commands import build_arguments, find_free_port
from tests.videos import make_moving_images, write_video


class RankResult(NamedTuple):
    exit_code: int
    output: str


def run_ranks(*rank_arguments, **variables):
    """Run one Python process per argument list, as the ranks of one process group."""
    rendezvous = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(find_free_port())}
    environment = os.environ | rendezvous | {"WORLD_SIZE": str(len(rank_arguments))} | variables
    processes = [
        subprocess.Popen(
            [sys.executable, *arguments],
            env=environment | {"RANK": str(rank)},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        for rank, arguments in enumerate(rank_arguments)
    ]
    try:
        outputs = [process.communicate(timeout=200)[0] for process in processes]
    finally:
        for process in processes:
            process.kill()
    return [
        RankResult(process.returncode, output)
        for process, output in zip(processes, outputs, strict=True)
    ]


def test_finetune_rejects_ranks_with_different_videos(tmp_path, tiny_backbone):
    for seed, name in enumerate("abc"):
        write_video(tmp_path / "all" / f"{name}.mp4", make_moving_images(40, seed))
    shutil.copytree(tmp_path / "all", tmp_path / "partial", ignore=shutil.ignore_patterns("c.mp4"))
    labels_path = tmp_path / "labels.csv"
    labels_path.write_text("video,start,end,label\na,0,1,x\nb,0,1,x\nc,0,1,x")
    flags = {"annotations": labels_path, "out": tmp_path / "out", "subset": "all", **tiny_backbone}
    commands = [
        ["-m", "pipeline", *build_arguments("finetune", videos=videos, skip_missing=True, **flags)]
        for videos in (tmp_path / "all", tmp_path / "partial")
    ]
    for result in run_ranks(*commands):
        assert result.exit_code == 2
        assert "Rank 1 and rank 0 have different videos: c." in result.output


def test_broadcast_errors_raises_on_other_ranks(monkeypatch):
    local_values = []

    def gather_first_value_as_rank_1(_, local_value):
        local_values.append(local_value)
        return [{}, local_values[0]]

    monkeypatch.setattr(DistributedContext, "gather_objects", gather_first_value_as_rank_1)
    context = DistributedContext(torch.device("cpu"), world_size=2)
    with pytest.raises(CommandError, match=r"^no videos"), context.broadcast_errors():
        raise CommandError("no videos")
    with pytest.raises(CommandError, match="Rank 1 cannot start: no videos"):
        context.require_equal_inputs({})


def test_collective_times_out_and_process_group_threads_end():
    script = """
import os, pathlib, time
from pipeline.finetuning import distributed as module
original_init = module.distributed.init_process_group
def init_with_collective_timeout(backend, timeout):
    original_init(backend)  # the ranks may start many seconds apart
    module.distributed.group.WORLD.set_timeout(timeout)
module.distributed.init_process_group = init_with_collective_timeout
try:
    with module.open_distributed_context("cpu") as context:
        import torch.distributed.nn  # as libraries do while a model loads
        assert context.gather_objects(context.rank) == [0, 1]
        if context.rank == 0:
            context.gather_objects(None)
        else:
            time.sleep(6)
except OSError as error:
    print(error)
print([path.read_text() for path in pathlib.Path("/proc/self/task").glob("*/comm")])
"""
    results = run_ranks(["-c", script], ["-c", script], ACTIONSPAN_TIMEOUT_SECONDS="3")
    assert [result.exit_code for result in results] == [0, 0], results
    assert "did not respond within 3 s" in results[0].output
    assert "Timed out" in results[0].output
    assert "gloo" not in results[1].output
