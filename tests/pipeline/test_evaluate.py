"""How `evaluate` selects its protocol and its tIoU thresholds."""

import json

import numpy as np
import pytest

from detect.evaluation import scoring
from detect.evaluation.scoring import score_detections
from detect.evaluation.settings import PROTOCOL_TIOUS
from tests.commands import run_cli

EPIC_TIOUS = [0.1, 0.2, 0.3, 0.4, 0.5]
THUMOS_TIOUS = [0.3, 0.4, 0.5, 0.6, 0.7]
ACTIVITYNET_TIOUS = [0.5, 0.55, 0.6, 0.65, 0.7, 0.75, 0.8, 0.85, 0.9, 0.95]
PROTOCOL_TABLE = 'protocol = "activitynet"'
TIOU_TABLE = f"{PROTOCOL_TABLE}\ntiou = [0.25, 0.75]"


@pytest.mark.parametrize(
    ("evaluation_table", "flags", "expected_protocol", "expected_tious"),
    [
        ("", {}, "epic100", EPIC_TIOUS),
        ("", {"protocol": "thumos14"}, "thumos14", THUMOS_TIOUS),
        ("", {"tiou": "0.7,0.2,0.7"}, "epic100", [0.2, 0.7]),
        (PROTOCOL_TABLE, {}, "activitynet", ACTIVITYNET_TIOUS),
        (TIOU_TABLE, {}, "activitynet", [0.25, 0.75]),
        (TIOU_TABLE, {"tiou": 0.6}, "activitynet", [0.6]),
        (TIOU_TABLE, {"protocol": "thumos14"}, "thumos14", THUMOS_TIOUS),
        (TIOU_TABLE, {"protocol": "activitynet"}, "activitynet", ACTIVITYNET_TIOUS),
        (TIOU_TABLE, {"protocol": "thumos14", "tiou": 0.6}, "thumos14", [0.6]),
    ],
)
def test_tiou_flag_overrides_protocol_flag_which_overrides_recipe(
    tmp_path, monkeypatch, capsys, evaluation_table, flags, expected_protocol, expected_tious
):
    protocols = []

    def record_protocol(detections, ground_truth, settings, **options):
        protocols.append(settings.protocol)
        return score_detections(detections, ground_truth, settings, **options)

    monkeypatch.setattr(scoring, "score_detections", record_protocol)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "labels.csv").write_text("video,start,end,label\nv,1,3,wave")
    (tmp_path / "detections.csv").write_text("video,start,end,label,score\nv,1,3,wave,0.9")
    (tmp_path / "recipe.toml").write_text(f"[evaluation]\n{evaluation_table}")
    paths = {"detections": "detections.csv", "annotations": "labels.csv", "recipe": "recipe.toml"}
    assert run_cli("evaluate", **paths, **flags, json=True) == 0
    map_by_tiou = json.loads(capsys.readouterr().out)["action"]["mAP"]
    assert list(map(float, map_by_tiou)) == expected_tious
    assert protocols == [expected_protocol]


def test_protocol_tious_equal_those_of_official_scripts_exactly():
    """The last bit of a threshold decides whether a tIoU of exactly 0.3 or 0.9 is a match."""
    assert PROTOCOL_TIOUS["epic100"] == tuple(np.linspace(0.1, 0.5, 5))
    assert PROTOCOL_TIOUS["activitynet"] == tuple(np.linspace(0.5, 0.95, 10))
    assert PROTOCOL_TIOUS["thumos14"] == tuple(THUMOS_TIOUS)
