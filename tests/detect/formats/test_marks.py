"""`[labelled]` marks in label files."""

import pytest

from detect.formats.data_frames import build_data_frame
from detect.formats.labels import read_annotations, read_data_frame
from detect.labels.marks import UNBOUNDED_END_SECONDS
from detect.labels.name_matching import match_videos
from detect.labels.validation import summarize_annotations
from extract.common.errors import CommandError
from tests.detect.formats.helpers import list_rows, parse_labels, write_file

HEADER = "video,start,end,label\n"
TABLE = HEADER + 'a,1,2,groom\na,3,4,rear\na,5,6,"sit, still"\n'
EPIC_TABLE = "video_id,start_timestamp,stop_timestamp,verb_class,noun_class\na,1,2,3,4\na,8,9,3,4\n"


def list_marks(labels):
    return labels.marks.to_numpy().tolist()


def merge_tables(directory, *texts):
    paths = [write_file(directory / f"{index}.csv", text) for index, text in enumerate(texts)]
    return read_annotations(paths)


@pytest.mark.parametrize(
    ("text", "expected_classes"),
    [
        ("[labelled]", [""]),
        ("[ Labeled ]", [""]),
        ("[LABELLED:Groom;rear]", ["groom", "rear"]),
        ("[labelled : sit,still , groom,]", ["sit, still", "groom"]),
        ("[labelled: jump]", ["jump"]),
    ],
)
def test_mark_is_parsed_and_survives_data_frame(tmp_path, text, expected_classes):
    labels = parse_labels(tmp_path, TABLE + f'b,0,60,"{text}"')
    for actual in (labels, read_data_frame(build_data_frame(labels))):
        assert list_marks(actual) == [["b", 0, 60, name] for name in expected_classes]
        assert actual.labels.spaces == {"action": ("groom", "rear", "sit, still")}
        assert list(actual.subsets) == ["a", "b"]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("a,0,9,[labelled groom]", "not a valid mark"),
        ("a,0,9,[labelled", "not a valid mark"),
        ("a,0,9,[lablled]", "not a valid mark"),
        ("a,0,9,[labelled:]", "not a valid mark"),
        ("a,0,9,labelled: groom", "not a valid mark"),
        ("a,9,9,[labelled]", "has no duration"),
        ("a,0,,[labelled]", "has no duration"),
        ("a,0,9,[labelled: grom]", "If you meant 'groom'"),
    ],
)
def test_invalid_mark_is_rejected(tmp_path, row, message):
    with pytest.raises(CommandError, match=f"line 5: .*{message}"):
        parse_labels(tmp_path, TABLE + row)


def test_actions_outside_marks_are_removed_and_others_stay_unclipped(tmp_path, caplog):
    labels = parse_labels(tmp_path, TABLE + "a,0,1.5,[labelled]\na,0,9,[labelled: groom]")
    assert list_rows(labels) == [["a", 1, 2, "groom"]]
    assert "2 actions outside the [labelled] marks" in caplog.text
    assert "'rear' at 3 s in a" in caplog.text
    assert "9.0 s in 1 video" in summarize_annotations(labels)


def test_file_of_marks_applies_to_other_files(tmp_path):
    labels = merge_tables(tmp_path, TABLE, HEADER + "videos/a.mp4,0,9,[labelled: rear]")
    labels = match_videos(labels, ["a"])
    assert list_rows(labels) == [["a", 3, 4, "rear"]]
    labels = merge_tables(tmp_path, TABLE, HEADER + "a,0,9,[labelled: rear]")
    assert list_marks(labels) == [["a", 0, 9, "rear"]]


def test_marks_for_added_class_do_not_restrict_unmarked_file(tmp_path):
    added_table = HEADER + "A.mp4,0,9,[labelled: jump]\nA.mp4,1,2,jump"
    labels = match_videos(merge_tables(tmp_path, HEADER + "a,20,21,rear", added_table), ["a"])
    assert list_rows(labels) == [["a", 20, 21, "rear"], ["a", 1, 2, "jump"]]
    assert list_marks(labels) == [["a", 0, 9, "jump"], ["a", 0, UNBOUNDED_END_SECONDS, "rear"]]


def test_file_of_marks_applies_to_verb_noun_pairs(tmp_path):
    labels = merge_tables(tmp_path, EPIC_TABLE, HEADER + "a,0,5,[labelled]")
    for actual in (labels, read_data_frame(build_data_frame(labels))):
        assert actual.segments[["start", "verb", "noun"]].to_numpy().tolist() == [[1, 3, 4]]
        assert list_marks(actual) == [["a", 0, 5, ""]]
        assert not actual.is_benchmark


def test_boris_modifiers_name_classes_and_unpaired_mark_is_rejected(tmp_path):
    lines = [
        "Time,Media file path,Behavior,Modifier 1,Modifier 2,Status",
        "1,a.mp4,peck,left,,POINT",
        "0,a.mp4,[labelled],Peck,None,START",
        "9,a.mp4,[labelled],Peck,None,STOP",
    ]
    labels = parse_labels(tmp_path, "\n".join(lines))
    assert list_rows(labels) == [["a.mp4", 1, 1, "peck"]]
    assert list_marks(labels) == [["a.mp4", 0, 9, "peck"]]
    with pytest.raises(CommandError, match="do not pair"):
        parse_labels(tmp_path, "\n".join(lines[:-1]))


@pytest.mark.parametrize(
    ("document_keys", "entry_keys", "expected"),
    [
        ({}, {}, False),
        ({"version": "1.3"}, {}, True),
        ({"taxonomy": []}, {}, True),
        ({}, {"label_id": 0}, True),
    ],
)
def test_only_published_json_is_benchmark(tmp_path, document_keys, entry_keys, expected):
    entries = [{"label": "x", "segment": [start, 3], **entry_keys} for start in (1, 2, 3)]
    document = {"database": {"v_a": {"annotations": entries}}, **document_keys}
    labels = parse_labels(tmp_path, document, file_name="labels.json")
    assert len(labels.segments) == (3 if expected else 2)
    assert match_videos(labels, ["a"]).select_videos(["a"]).is_benchmark == expected
    assert read_data_frame(build_data_frame(labels)).is_benchmark == expected


def test_merged_labels_are_benchmark_only_if_all_files_are(tmp_path):
    assert merge_tables(tmp_path, EPIC_TABLE, EPIC_TABLE.replace("a,", "b,")).is_benchmark
    write_file(tmp_path / "Diving_val.txt", "video_validation_1 1 2\n")
    assert read_annotations([tmp_path]).is_benchmark
    assert not read_annotations([tmp_path, write_file(tmp_path / "own.csv", TABLE)]).is_benchmark
