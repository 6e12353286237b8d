from dataclasses import replace

import pandas as pd
import pytest

from detect.labels.records import Annotations
from detect.labels.splits import split_videos
from extract.common.errors import CommandError

TEN_IDS = [f"v{index}" for index in range(10)]


def build_annotations(subsets, *, background_ids=(), rare_id=None, model_ids=()):
    """Give each video one action, except `background_ids`. `rare_id` has a unique class."""
    rows = [
        (video_id, 0.0, 1.0, "rare" if video_id == rare_id else "x")
        for video_id in subsets
        if video_id not in background_ids
    ]
    annotations = Annotations(
        pd.DataFrame(rows, columns=["video", "start", "end", "label"]), subsets
    )
    return replace(annotations, model_labelled=frozenset(model_ids))


def split_named_subsets(names, *, subset=(), test_subset=(), background_ids=()):
    """Split one video per subset. Its id is the subset's name."""
    annotations = build_annotations({name: name for name in names}, background_ids=background_ids)
    return split_videos(annotations, names, subset, test_subset)


def assert_split_ids(split, *, training, held_out):
    assert list(split.training.subsets) == training
    assert list(split.held_out.subsets) == held_out


@pytest.mark.parametrize(
    ("names", "background_ids", "training", "held_out"),
    [
        (["train", "val", "test"], [], ["train"], ["val"]),
        (["training", "validation"], [], ["training"], ["validation"]),
        (["train", "test"], [], ["train"], ["test"]),
        (["train", "val", "test"], ["val"], ["train"], ["test"]),
        (["train"], [], ["train"], []),
    ],
)
def test_split_defaults_to_standard_subsets(names, background_ids, training, held_out):
    split = split_named_subsets(names, background_ids=background_ids)
    assert_split_ids(split, training=training, held_out=held_out)


@pytest.mark.parametrize(
    ("names", "subset", "test_subset", "training", "held_out"),
    [
        (["a", "b", "c"], ["A", "b"], ["c"], ["a", "b"], ["c"]),
        (["validation", "test"], ["validation"], [], ["validation"], ["test"]),
        (["train", "val"], ["all"], [], ["train", "val"], []),
    ],
)
def test_split_uses_requested_subsets(names, subset, test_subset, training, held_out):
    split = split_named_subsets(names, subset=subset, test_subset=test_subset)
    assert_split_ids(split, training=training, held_out=held_out)


@pytest.mark.parametrize(
    ("names", "options", "message"),
    [
        (["fold0", "fold1"], {}, r"--subset.*fold0 \(1 video\), fold1"),
        (["validation", "test"], {}, "--subset"),
        (["train", "test", "other"], {}, "--test-subset"),
        (["a", "b"], {"subset": ["a"], "test_subset": ["c"]}, "no subset c"),
        (["a", "b"], {"subset": ["a", "b"], "test_subset": ["b"]}, "both trained on and scored"),
    ],
)
def test_split_rejects_ambiguous_or_invalid_subsets(names, options, message):
    with pytest.raises(CommandError, match=message):
        split_named_subsets(names, **options)


def test_hash_split_is_independent_of_video_order():
    split = split_videos(build_annotations(dict.fromkeys(TEN_IDS, "")), TEN_IDS)
    held_out_ids = list(split.held_out.subsets)
    reversed_ids = TEN_IDS[::-1]
    reversed_split = split_videos(build_annotations(dict.fromkeys(reversed_ids, "")), reversed_ids)
    assert len(held_out_ids) == 2
    assert list(reversed_split.held_out.subsets) == held_out_ids
    assert sorted([*reversed_split.training.subsets, *held_out_ids]) == TEN_IDS


def test_hash_split_trains_on_every_class():
    subsets = dict.fromkeys(TEN_IDS, "")
    rare_id = min(split_videos(build_annotations(subsets), TEN_IDS).held_out.subsets)
    split = split_videos(build_annotations(subsets, rare_id=rare_id), TEN_IDS)
    assert rare_id in split.training.subsets


def test_split_omits_unlabelled_videos_and_warns_of_missing_ones(caplog):
    annotations = build_annotations({"a": "train", "deleted": "train", "b": "val"})
    split = split_videos(annotations, ["a", "b", "unlabelled"])
    assert_split_ids(split, training=["a"], held_out=["b"])
    assert "deleted not found" in caplog.text


@pytest.mark.parametrize(
    ("video_id", "message"),
    [("a", "no labelled videos to score: b not found"), ("z", "None of the videos is labelled")],
)
def test_split_rejects_set_without_available_videos(video_id, message):
    annotations = build_annotations({"a": "train", "deleted": "train", "b": "val"})
    with pytest.raises(CommandError, match=message):
        split_videos(annotations, [video_id])


def test_remove_copies_excludes_copy_of_held_out_video(caplog):
    subsets = {"a": "train", "copy": "train", "b": "val"}
    fingerprints = {"a": f"1-{'a' * 32}", "b": f"1-{'b' * 32}", "copy": f"1-{'b' * 32}"}
    split = split_videos(build_annotations(subsets), sorted(subsets)).remove_copies(fingerprints)
    assert_split_ids(split, training=["a"], held_out=["b"])
    assert "copy (a copy of b)" in caplog.text


@pytest.mark.parametrize(("is_accepted", "training"), [(False, ["a"]), (True, ["a", "d"])])
def test_model_labels_are_trained_on_only_if_accepted_and_never_held_out(is_accepted, training):
    subsets = {"a": "train", "b": "val", "c": "val", "d": ""}
    annotations = build_annotations(subsets, model_ids="cd")
    split = split_videos(annotations, list(subsets), accept_model_labels=is_accepted)
    assert_split_ids(split, training=training, held_out=["b"])


def test_split_of_only_model_labels_requires_acceptance():
    annotations = build_annotations({"a": "", "b": ""}, model_ids="ab")
    with pytest.raises(CommandError, match="--accept-model-labels"):
        split_videos(annotations, ["a", "b"])
    split = split_videos(annotations, ["a", "b"], accept_model_labels=True)
    assert_split_ids(split, training=["a", "b"], held_out=[])
