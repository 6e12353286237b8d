"""Labels and detections from tuples. Rows without a video are in the video "a"."""

import pandas as pd

from detect.evaluation.scoring import score_detections
from detect.evaluation.settings import EvaluationSettings
from detect.labels.records import Annotations, Detections

DURATION_SECONDS = 100.0
THRESHOLD = 0.5


def build_table(rows, columns):
    rows = [row if len(row) > len(columns) else (*row, "a") for row in rows]
    return pd.DataFrame(rows, columns=[*columns, "video"])


def build_truth(actions, *, marks=(), video_ids="a"):
    columns = ["start", "end", "label"]
    subsets = dict.fromkeys(video_ids, "")
    return Annotations(build_table(actions, columns), subsets, marks=build_table(marks, columns))


def build_detections(rows, *, video_ids="a", threshold=THRESHOLD):
    table = build_table(rows, ["start", "end", "label", "score"])
    durations_seconds = dict.fromkeys(video_ids, DURATION_SECONDS)
    return Detections(table, tuple(video_ids), threshold, durations=durations_seconds)


def score_rows(actions, rows, *, marks=(), video_ids="a", **settings):
    truth = build_truth(actions, marks=marks, video_ids=video_ids)
    detections = build_detections(rows, video_ids=video_ids)
    return score_detections(detections, truth, EvaluationSettings(**settings))["action"]


def get_counts(score):
    return score["detected"], score["missed"], score["false"]
