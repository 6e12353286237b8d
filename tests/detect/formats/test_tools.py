"""Sample files of all labelling tools."""

from pathlib import Path

import pandas as pd
import pytest

from tests.detect.formats.helpers import USER_FILES, read_rows


def is_label_path(path):
    return path.name != "expected.csv" and path.suffix not in (".md", ".xml")


@pytest.mark.parametrize("directory", sorted(USER_FILES.iterdir()), ids=lambda path: path.name)
def test_user_file_matches_expected_rows(directory):
    (path,) = filter(is_label_path, directory.iterdir())
    actual_rows = [[Path(video).stem, *span] for video, *span in read_rows(path)]
    assert actual_rows == pd.read_csv(directory / "expected.csv").to_numpy().tolist()


@pytest.mark.parametrize(
    ("file_name", "row_count", "expected_interval"),
    [
        ("elan_three_tiers.eaf", 10, None),
        ("elan_overlap.eaf", 4, ["test", 0, 5]),
        ("boris_tabular.csv", 4, ["video_test_25fps_360s.mp4", 3.3, 7.75]),
        ("boris_project.boris", 34, ["video_test_25fps_360s.mp4", 47.805, 73.53]),
        ("labelstudio_video_timeline.json", 2, ["tests/opossum_snow_short.mp4", 0.16, 0.6]),
        ("labelstudio_audio_regions.json", 2, None),
        ("via3_demo_project.json", 8, ["Alioli.mp4", 2, 6.5]),
        ("via3_demo_full.csv", 8, ["Alioli.mp4", 2, 6.5]),
        ("via3_demo_temporal.csv", 8, ["Alioli.mp4", 2, 6.5]),
    ],
)
def test_real_export_has_expected_rows(real_data, file_name, row_count, expected_interval):
    rows = read_rows(real_data / "annotation-exports" / file_name)
    assert len(rows) == row_count
    if expected_interval:
        assert expected_interval in [row[:3] for row in rows]
