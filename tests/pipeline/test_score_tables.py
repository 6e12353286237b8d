"""How the commands print scores."""

import json
from unittest.mock import Mock

import pytest

from pipeline import evaluate, read_detections
from pipeline.cli.score_tables import format_scores
from pipeline.cli.summaries import format_run
from pipeline.stages.results import CrossValidation, RunResult
from tests.commands import run_cli

PATHS = {"detections": "detections.csv", "annotations": "labels.csv"}


@pytest.fixture(autouse=True)
def input_files(tmp_path, monkeypatch):
    """Each of 30 classes has one action. The first ten are detected with a high score."""
    monkeypatch.chdir(tmp_path)
    rows = [f"v,{2 * index},{2 * index + 1},c{index:02}" for index in range(30)]
    scored_rows = [f"{row},{0.9 if index < 10 else 0.1}" for index, row in enumerate(rows)]
    (tmp_path / "labels.csv").write_text("\n".join(["video,start,end,label", *rows]))
    (tmp_path / "detections.csv").write_text(
        "\n".join(["video,start,end,label,score", *scored_rows])
    )


def test_evaluate_prints_counts_then_f1_kappa_seconds_and_map(capsys):
    assert run_cli("evaluate", **PATHS, threshold=0.5) == 0
    output = capsys.readouterr().out
    assert output.startswith("10 of 30 actions detected, 20 missed, 0 false detections.\n")
    headings = ["and 10 more", "F1 0.50 (95% interval", "Kappa 0.", "Seconds", "mAP (%) 100.0"]
    positions = [output.index(heading) for heading in headings]
    assert positions == sorted(positions)
    assert "c29" not in output


def test_per_class_lists_every_class_and_headline_states_missing_threshold():
    output = format_scores(evaluate(**PATHS, per_class=True))
    assert output.count("c29") == 3
    assert "(with no threshold)" in output.splitlines()[0]


def test_run_prints_held_out_and_pooled_counts_before_detections(tmp_path):
    scores = evaluate(**PATHS, threshold=0.5)
    result = RunResult(
        out=tmp_path,
        extraction=Mock(pending=0),
        detections=read_detections(PATHS["detections"]),
        explanation="",
        split=Mock(held_out=Mock(subsets={"v": ""})),
        scores=scores,
        cross_validation=CrossValidation({"v": scores}, scores),
    )
    output = format_run(result)
    assert output.startswith("On 1 held-out video: 10 of 30 actions detected")
    assert output.index("folds together: 10 of 30") < output.index("30 confident detections")


def test_json_has_null_precision_without_confident_detections(capsys):
    assert run_cli("evaluate", **PATHS, threshold=0.95, json=True) == 0
    score = json.loads(capsys.readouterr().out)["action"]
    assert [score[key] for key in ("precision", "recall", "average")] == [None, 0, 1]


@pytest.mark.parametrize(
    ("name", "value"),
    [("threshold", "nan"), ("point_tolerance_seconds", 0), ("point_tolerance_seconds", "inf")],
)
def test_evaluate_rejects_invalid_number(capsys, name, value):
    assert run_cli("evaluate", **PATHS, **{name: value}) != 0
    assert name in capsys.readouterr().err.replace("-", "_")
