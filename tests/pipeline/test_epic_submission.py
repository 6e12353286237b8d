"""Validation and format of the EPIC-KITCHENS submission archive."""

import json
import zipfile
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from detect.formats import epic
from detect.labels.records import Detections
from extract.common.errors import CommandError
from pipeline import submit
from tests.commands import run_cli

SUPERVISION_LEVELS = {"sls_pt": 1, "sls_tl": 3, "sls_td": 3}


def build_detections(**overrides):
    """Return one detection per video. `overrides` apply to the one in P36_102."""
    row = {"start": 1.0, "end": 2.0, "label": "x", "score": 0.1 + 0.2, "verb": 96, "noun": 299}
    tables = dict.fromkeys([*epic.TEST_VIDEOS, "P01_01"], pd.DataFrame([row]))
    tables["P36_102"] = pd.DataFrame([row | overrides])
    return replace(Detections.from_tables(tables, 0), durations=dict.fromkeys(tables, 9.0))


VALID_DETECTIONS = build_detections()


def test_epic_test_videos_match_official_list(real_data):
    official_ids = epic.read_video_ids(real_data / "epic100" / "EPIC_100_test_timestamps.csv")
    assert official_ids == epic.TEST_VIDEOS
    assert len(official_ids) == 67


def test_submit_writes_test_videos_in_official_format(tmp_path):
    with zipfile.ZipFile(
        submit(VALID_DETECTIONS, tmp_path / "e.zip", **SUPERVISION_LEVELS)
    ) as archive:
        results = json.loads(archive.read("test.json"))["results"]
    expected = {"verb": 96, "noun": 299, "action": "96,299", "score": 0.1 + 0.2, "segment": [1, 2]}
    assert results == {video_id: [expected] for video_id in epic.TEST_VIDEOS}


@pytest.mark.parametrize(
    ("detections", "expected_message"),
    [
        (build_detections(verb=97), "verb that is not one of 0 to 96"),
        (build_detections(noun=-1), "noun that is not"),
        (build_detections(start=2.0), "not before the end"),
        (build_detections(start=-1.0), "before the video's"),
        (build_detections(end=9.5), "after the video's in 1 detection; the first is in P36_102"),
        (build_detections(score=np.nan), "not finite"),
        (
            replace(VALID_DETECTIONS, segments=VALID_DETECTIONS.segments[1:]),
            "1 of the 67 expected videos: P01_101",
        ),
        (replace(VALID_DETECTIONS, durations={}), "--video-info"),
        (
            replace(VALID_DETECTIONS, segments=VALID_DETECTIONS.segments.drop(columns="noun")),
            "verbs and nouns",
        ),
    ],
)
def test_submit_rejects_invalid_detections(tmp_path, detections, expected_message):
    with pytest.raises(CommandError, match=expected_message):
        submit(detections, tmp_path / "e.zip", **SUPERVISION_LEVELS)
    assert not list(tmp_path.iterdir())


def test_submit_requires_all_supervision_levels(tmp_path, capsys):
    assert run_cli("submit", detections="d.json", out=tmp_path / "e.zip", sls_pt=2) == 2
    assert "--sls-tl" in capsys.readouterr().err


def test_submit_rejects_supervision_level_out_of_range(tmp_path):
    with pytest.raises(CommandError, match="0 to 5"):
        submit(VALID_DETECTIONS, tmp_path / "e.zip", **SUPERVISION_LEVELS | {"sls_td": -1})
