"""Leaving out of training the time that nobody labelled, although no mark says so."""

import logging
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
import torch

from detect.inference.predictor import Predictor
from detect.labels.records import Annotations
from detect.labels.unlabelled import confirm_marks, propose_marks
from detect.settings import DetectorSettings
from detect.training.train import train_detector
from extract.common.console import format_count, format_name_list
from extract.features.sources import FeatureSource, read_durations

logger = logging.getLogger(__name__)

_MAX_PROBE_VIDEOS = 50  # with and without proposed marks, each
_THRESHOLD_RATIO = 0.7  # the probe is calibrated on its training actions, which score higher
_PROBE_SETTINGS = DetectorSettings.parse(
    {"model": {"members": 1}, "inference": {"calibrate_classes": False}}
)


def add_inferred_marks(
    source: FeatureSource, annotations: Annotations, device: torch.device
) -> Annotations:
    """Train a quick detector without the time outside the proposed marks, and run it there."""
    durations_seconds = read_durations(source, annotations.subsets)
    proposed_marks = propose_marks(annotations, durations_seconds)
    if proposed_marks.empty:
        return annotations
    video_ids = list(proposed_marks["video"])
    logger.info(
        "The labels crowd one end of %s. Checking whether the rest has unlabelled actions.",
        format_count(len(video_ids), "video"),
    )
    other_ids = list(annotations.exclude_videos(video_ids).subsets)
    probe_labels = annotations.add_marks(proposed_marks).select_videos(
        video_ids[:_MAX_PROBE_VIDEOS] + other_ids[:_MAX_PROBE_VIDEOS]
    )
    with TemporaryDirectory() as directory:
        probe = train_detector(source, probe_labels, _PROBE_SETTINGS, Path(directory), device)
    detections = Predictor([probe], device).detect_actions(source, video_ids=video_ids)
    confident = replace(detections, threshold=_THRESHOLD_RATIO * detections.threshold).confident
    marks = confirm_marks(proposed_marks, annotations, confident, durations_seconds)
    if marks.empty:
        logger.info("It has few or none, so it counts as background.")
        return annotations
    _warn_of_marks(marks)
    return annotations.add_marks(marks)


def _warn_of_marks(marks: pd.DataFrame) -> None:
    descriptions = [
        f"{mark.video} ({mark.start:.1f} to {mark.end:.1f} s)" for mark in marks.itertuples()
    ]
    logger.warning(
        "Training on only the labelled end of %s, because the rest holds what looks like "
        "unlabelled actions: %s. To state what you labelled, add segments with the label "
        "[labelled]. If the labels are complete, set --labels-complete.",
        format_count(len(marks), "video"),
        format_name_list(descriptions, 3),
    )
