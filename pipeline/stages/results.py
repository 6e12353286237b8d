"""What `train` and `run` return."""

import statistics
from dataclasses import dataclass, field
from pathlib import Path

from detect.evaluation.scores import Score
from detect.labels.records import Detections
from detect.labels.splits import Split
from extract.features.result import ExtractionResult


@dataclass(frozen=True)
class CrossValidation:
    folds: dict[str, dict[str, Score]]  # the scores of each fold, by its held-out groups
    pooled: dict[str, Score]  # the scores of all the folds' detections together

    @property
    def averages(self) -> dict[str, float]:
        """Each fold's average action mAP."""
        return {name: scores["action"]["average"] for name, scores in self.folds.items()}

    @property
    def spread(self) -> str:
        """The mean, standard deviation and range of the folds' averages, in percent."""
        percentages = [100 * average for average in self.averages.values()]
        deviation = statistics.stdev(percentages) if len(percentages) > 1 else 0
        return (
            f"mean {statistics.mean(percentages):.1f}, standard deviation {deviation:.1f}, "
            f"from {min(percentages):.1f} to {max(percentages):.1f}"
        )


@dataclass(frozen=True)
class TrainingResult:
    checkpoint: Path  # the trained detector's file
    scored_videos: tuple[str, ...]  # the ids of the held-out videos
    scores: dict[str, Score]  # by label space; empty if no video was held out
    failures: dict[str, str]  # an error message for each video that could not be used
    cross_validation: CrossValidation | None = None  # set if cross-validation was requested


@dataclass(frozen=True)
class RunResult:
    out: Path  # the directory that holds the results
    extraction: ExtractionResult  # the caches and their features
    detections: Detections  # in every video
    explanation: str  # which model produced the detections
    split: Split | None = None  # the training and held-out labels, if a detector was trained
    scores: dict[str, Score] = field(default_factory=dict)  # by label space, on held-out videos
    cross_validation: CrossValidation | None = None  # set if cross-validation was requested
    losses: tuple[tuple[float, ...], ...] = ()  # the training curve of each member
    shared_explanation: str = ""  # `explanation` without paths, for the report

    @property
    def failures(self) -> dict[str, str]:
        """An error message for each video that could not be used."""
        return self.extraction.failures | self.detections.failures

    @property
    def scored_videos(self) -> tuple[str, ...]:
        """The ids of the held-out videos."""
        return tuple(self.split.held_out.subsets) if self.split else ()
