"""The demo: a small set of synthetic labelled videos, and a run on it."""

import logging
from pathlib import Path

from extract.common.errors import CommandError
from extract.common.files import require_writable, write_text
from extract.common.outputs import write_output
from extract.settings import ExtractSettings
from pipeline.options.recipe import Recipe
from pipeline.stages.results import RunResult
from pipeline.stages.run_planning import RunRequest, execute_run
from pipeline.stages.synthetic_videos import draw_video
from pipeline.stages.training import TrainingRequest

logger = logging.getLogger(__name__)

_BACKBONE = "timm:resnet18.a1_in1k"
_VIDEO_SUBSETS = ["train"] * 9 + ["val"] * 3
_DURATION_SECONDS = 24
_NOTICE = (
    "The data is synthetic: these videos are drawn stick figures. The score shows that the "
    "pipeline works, and says nothing about real videos."
)


def run_demo(output_directory: Path, device: str) -> RunResult:
    require_writable(output_directory)
    notice_path = output_directory / "SYNTHETIC.txt"
    if any(output_directory.glob("[!.]*")) and not notice_path.exists():
        raise CommandError(
            f"{output_directory} holds other files. Give the demo a new directory with --out."
        )
    write_text(notice_path, _NOTICE + "\n")
    video_directory = output_directory / "videos"
    labels_path = output_directory / "labels.csv"
    _write_dataset(video_directory, labels_path)
    request = RunRequest(
        source_paths=[video_directory],
        output_directory=output_directory,
        recipe=Recipe(extract=ExtractSettings(backbone=_BACKBONE)),
        device=device,
        training=TrainingRequest(annotations=labels_path),
        notice=_NOTICE,
    )
    return execute_run(request)


def _write_dataset(video_directory: Path, labels_path: Path) -> None:
    logger.info("Drawing %s synthetic videos in %s.", len(_VIDEO_SUBSETS), video_directory)
    lines = ["video,start,end,label,subset"]
    for index, subset in enumerate(_VIDEO_SUBSETS, start=1):
        video_id = f"figure{index:02}"
        actions = draw_video(video_directory / f"{video_id}.mp4", _DURATION_SECONDS, seed=index)
        lines += [f"{video_id},{start},{end},{label},{subset}" for start, end, label in actions]
    write_output(labels_path, "\n".join(lines) + "\n")
