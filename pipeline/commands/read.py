"""Stored features, labels and detections as Python objects."""

from typing import TYPE_CHECKING

from pipeline.options.arguments import (
    AnnotationsArgument,
    Names,
    PathLike,
    Paths,
    parse_path,
    parse_paths,
)

if TYPE_CHECKING:
    from pandas import DataFrame

    from detect.evaluation.scores import Score
    from detect.labels.records import Detections
    from extract.features.cache import FeatureSet

type Scores = dict[str, Score]  # evaluated lazily


def read_features(features: Paths) -> FeatureSet:
    """Open one cache, or several whose features are then concatenated."""
    from extract.features.cache import open_features

    return open_features(parse_paths(features))


def read_labels(annotations: AnnotationsArgument, *, tiers: Names = None) -> DataFrame:
    """Return video, start, end, label and subset, from labels in any format.

    Any function that takes `annotations` takes the result. `tiers` names the ELAN tiers to read.
    """
    from detect.formats.data_frames import build_data_frame
    from pipeline.stages.label_inputs import load_annotations

    return build_data_frame(load_annotations(annotations, tiers))


def read_detections(detections: PathLike) -> Detections:
    """Open a file of detections, or the output directory of `run`."""
    from detect import formats

    return formats.read_detections(parse_path(detections))


def score_frame(scores: Scores) -> DataFrame:
    """Return a row for each label space, and a column for each tIoU and for the average."""
    import pandas as pd

    rows = {space: {**score["mAP"], "average": score["average"]} for space, score in scores.items()}
    return pd.DataFrame.from_dict(rows, orient="index")
