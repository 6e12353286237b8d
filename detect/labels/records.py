"""Labels and detections, as tables of segments in seconds."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from extract.common.settings import Settings

PAIR_SPACES = ("verb", "noun")

ClassScores = dict[str, dict[str, float]]  # video -> class -> its video-level probability


def has_pairs(segments: pd.DataFrame) -> bool:
    return all(space in segments for space in PAIR_SPACES)


def find_point_classes(segments: pd.DataFrame) -> frozenset[str]:
    """Return the labels whose segments all have no duration."""
    has_duration = segments["end"] > segments["start"]
    return frozenset(segments["label"][~has_duration]).difference(segments["label"][has_duration])


def compute_column_offsets(class_counts: Sequence[int]) -> np.ndarray:
    """Return the first column of each label space, when all their classes are concatenated."""
    return np.cumsum([0, *class_counts[:-1]])


def _create_empty_segments() -> pd.DataFrame:
    return pd.DataFrame(columns=["video", "start", "end", "label"])


class Labels(Settings):
    """Class names by label space: `action` alone, or `verb` and `noun`."""

    spaces: dict[str, tuple[str, ...]]

    @property
    def class_counts(self) -> list[int]:
        return [len(names) for names in self.spaces.values()]

    def encode_classes(self, segments: pd.DataFrame) -> np.ndarray:
        """Return [segments, spaces] class indices. A label that is not in `action` gives -1."""
        if "action" in self.spaces:
            return pd.Index(self.spaces["action"]).get_indexer(segments["label"])[:, None]
        return segments[list(self.spaces)].to_numpy(np.int64)

    def decode_classes(self, classes: np.ndarray) -> dict[str, np.ndarray]:
        """Return the table columns for [segments, spaces] class indices."""
        names_by_space = [
            np.array(names, object)[classes[:, index]]
            for index, names in enumerate(self.spaces.values())
        ]
        if "action" in self.spaces:
            return {"label": names_by_space[0]}
        verbs, nouns = names_by_space
        index_columns = dict(zip(self.spaces, classes.T, strict=True))
        return {"label": verbs + " " + nouns, **index_columns}


@dataclass(frozen=True)
class Annotations:
    # video, start, end, label; for pairs, also verb and noun. The index is each row's location in
    # the label file. A point event's end is its start.
    segments: pd.DataFrame
    subsets: dict[str, str]  # every labelled video, even with no action -> its subset, or ""
    pair_labels: Labels | None = None
    # Intervals in which the THUMOS14 protocol ignores false positives.
    ambiguous: pd.DataFrame = field(default_factory=_create_empty_segments)
    # video -> column name, such as person or site -> value
    video_metadata: dict[str, dict[str, str]] = field(default_factory=dict)
    label_ids: dict[str, int] = field(default_factory=dict)  # the file's class ids, if any
    # Whether this is a manually entered table, which has more typos than a tool's export.
    is_typed: bool = False
    # Videos whose segments are a model's unchanged output.
    model_labelled: frozenset[str] = frozenset()
    corrected: frozenset[str] = frozenset()  # videos whose segments come from a corrected export
    # The `[labelled]` intervals, as described in `detect.labels.coverage`.
    marks: pd.DataFrame = field(default_factory=_create_empty_segments)
    is_benchmark: bool = False  # a public benchmark's own file, which is taken as it is
    is_complete: bool = False  # the user declared that videos without marks are labelled in full

    @property
    def labels(self) -> Labels:
        names = tuple(sorted(self.segments["label"].unique()))
        return self.pair_labels or Labels(spaces={"action": names})

    @property
    def point_classes(self) -> frozenset[str]:
        return find_point_classes(self.segments)

    def select_videos(self, videos: Iterable[str]) -> Annotations:
        """The result's `subsets` has the order of `videos`."""
        subsets = {video_id: self.subsets[video_id] for video_id in videos}
        return replace(
            self,
            segments=self.segments[self.segments["video"].isin(subsets)],
            subsets=subsets,
            marks=self.marks[self.marks["video"].isin(subsets)],
            model_labelled=self.model_labelled.intersection(subsets),
        )

    def exclude_videos(self, videos: Iterable[str]) -> Annotations:
        excluded_ids = set(videos)
        return self.select_videos(
            video_id for video_id in self.subsets if video_id not in excluded_ids
        )

    def add_marks(self, marks: pd.DataFrame) -> Annotations:
        tables = [table for table in (self.marks, marks) if len(table)]
        return replace(self, marks=pd.concat(tables)) if tables else self

    def subsample_videos(self, max_count: int) -> Annotations:
        """Select at most `max_count` evenly spaced videos."""
        step = math.ceil(len(self.subsets) / max_count)
        return self.select_videos(list(self.subsets)[::step])


@dataclass(frozen=True)
class Detections:
    segments: pd.DataFrame  # the full ranking, as a DataFrame of video, start, end, label and score
    videos: tuple[str, ...]  # every video that was processed
    threshold: float = 0.0  # the minimum score of a confident detection
    trained_on: tuple[str, ...] = ()  # those of `videos` that a detector or backbone was trained on
    failures: dict[str, str] = field(default_factory=dict)  # error messages, by video id
    durations: dict[str, float] = field(default_factory=dict)  # in seconds, by video id
    # Hashes of the names of all training videos, because a shared file must not reveal the names.
    training_name_hashes: tuple[str, ...] = ()
    is_full_ranking: bool = True  # False if the detections below `threshold` have been removed
    human_labels: Annotations | None = None  # what a person labelled in `videos`, by video id
    scored_videos: tuple[str, ...] = ()  # those of `human_labels` that `run` held out
    # The last components of each video's path, for comparison with the directories in labels.
    path_suffixes: dict[str, str] = field(default_factory=dict)

    @classmethod
    def from_tables(
        cls,
        tables: dict[str, pd.DataFrame],
        threshold: float,
        *,
        trained_on: tuple[str, ...] = (),
        failures: dict[str, str] | None = None,
    ) -> Detections:
        """Concatenate one table per video id."""
        video_tables = [table.assign(video=video_id) for video_id, table in tables.items()]
        empty_table = _create_empty_segments().assign(score=[])
        segments = pd.concat(video_tables or [empty_table], ignore_index=True)
        columns = list(empty_table.columns)
        if has_pairs(segments):
            columns += PAIR_SPACES
        return cls(segments[columns], tuple(tables), threshold, trained_on, failures or {})

    @property
    def confident(self) -> pd.DataFrame:
        """The rows of `segments` that reach `threshold`, in order of video and time."""
        segments = self.segments[self.segments["score"] >= self.threshold]
        return segments.sort_values(["video", "start", "end"], kind="stable")

    @property
    def summary(self) -> pd.DataFrame:
        """For each video and class, the count of confident detections and the time they cover."""
        keys = ["video", "label"]
        segments = self.confident.astype({"start": float, "end": float})
        # Time that an earlier detection of the class already covers is not counted again.
        max_ends = segments.groupby(keys)["end"].cummax()
        previous_max_ends = segments.assign(end=max_ends).groupby(keys)["end"].shift()
        uncovered_starts = np.fmax(segments["start"], previous_max_ends)
        segments = segments.assign(seconds=(segments["end"] - uncovered_starts).clip(lower=0))
        totals = segments.groupby(keys)["seconds"].agg(count="size", seconds="sum")
        labels = sorted(segments["label"].unique())
        full_index = pd.MultiIndex.from_product([self.videos, labels], names=keys)
        return totals.reindex(full_index, fill_value=0).round(3).reset_index()
