"""Label Studio's frame rates and task selection."""

import pytest

from detect.formats.labels import read_annotations
from extract.common.errors import CommandError
from tests.detect.formats.helpers import USER_FILES, list_rows, read_rows, write_file

REGIONS = [{"value": {"ranges": [{"start": 1, "end": 10}], "timelinelabels": ["x"]}}]
TASKS = [
    {"data": {"video": "/data/upload/3/0a1b2c3d-a.mp4"}, "annotations": [{"result": REGIONS}]},
    {"data": {"video": "b.mp4"}, "annotations": [], "predictions": [{"result": REGIONS}]},
    {"data": {"video": "c.mp4"}, "annotations": [{"result": [], "was_cancelled": True}]},
    {"data": {"video": "d.mp4"}, "annotations": [{"result": REGIONS, "was_cancelled": True}]},
]


def write_export(directory, tasks, *, frame_rate):
    configuration = f'<View><Video name="v" frameRate="{frame_rate}"/></View>'
    write_file(directory / "export.xml", configuration)
    return write_file(directory / "export.json", tasks)


def test_timeline_requires_labelling_configuration(tmp_path):
    with pytest.raises(CommandError, match=r"task 1: its times are frames.*export\.xml"):
        read_rows(write_file(tmp_path / "export.json", TASKS))


def test_reviewed_project_skips_unreviewed_and_cancelled_tasks(tmp_path):
    labels = read_annotations([write_export(tmp_path, TASKS, frame_rate=20)])
    assert list_rows(labels) == [["a.mp4", 0, 0.5, "x"]]
    assert list(labels.subsets) == ["a.mp4"]


def test_frame_rate_below_one_is_seconds_per_frame(tmp_path):
    tasks_json = (USER_FILES / "labelstudio-phantom-timeline" / "export.json").read_text()
    path = write_export(tmp_path, tasks_json, frame_rate=0.04)
    assert read_rows(path) == [["dock.mp4", 1.2, 3.6, "lift"]]
