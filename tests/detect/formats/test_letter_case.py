"""Labels that differ only in letter case."""

import pytest

from detect.formats.class_scores import read_class_scores
from detect.labels.records import Labels
from tests.detect.formats.helpers import USER_FILES, parse_labels, write_file


@pytest.mark.parametrize(
    ("labels", "case_sensitive", "expected_classes"),
    [
        (["walk", "walk", "Walk", "Walk", "walk"], "", {"walk"}),
        (["a", "a", "A"], "", {"a"}),
        (["a", "a", "A", "A"], "", {"a", "A"}),
        (["walk", "Walk"], "yes", {"walk", "Walk"}),
    ],
)
def test_table_merges_only_accidental_variants(tmp_path, labels, case_sensitive, expected_classes):
    lines = ["video,start,end,label,case_sensitive"]
    for start, label in enumerate(labels):
        lines.append(f"v,{start},{start + 1},{label},{case_sensitive}")
    segments = parse_labels(tmp_path, "\n".join(lines)).segments
    assert set(segments["label"]) == expected_classes


def test_tool_vocabulary_preserves_variants(tmp_path):
    project_json = (USER_FILES / "boris-player1-offset" / "study.boris").read_text()
    labels = parse_labels(tmp_path, project_json.replace("rear", "Sniff"), file_name="a.boris")
    assert labels.segments["label"].tolist() == ["sniff", "Sniff"]


def test_class_scores_are_case_sensitive_only_for_classes_with_variants(tmp_path):
    file_scores = {"A": 0.1, "a": 0.2, "B": 0.3}
    entries = [{"label": label, "score": score} for label, score in file_scores.items()]
    path = write_file(tmp_path / "a.json", {"results": {"v": entries}})
    scores = read_class_scores(path, Labels(spaces={"action": ("A", "a", "b")}), {})
    assert scores == {"v": {"A": 0.1, "a": 0.2, "b": 0.3}}
