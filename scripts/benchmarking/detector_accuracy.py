"""Training and scoring detectors on the development data sets."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import Any

import pandas as pd

import pipeline
from detect.labels.records import Detections


@dataclass(frozen=True)
class Split:
    train_subsets: list[str]
    test_subset: str

    @property
    def options(self) -> dict[str, Any]:
        """The keyword arguments of `pipeline.train` and `pipeline.finetune`."""
        return {"subset": self.train_subsets, "test_subset": self.test_subset}


FOLD_SPLITS = (
    Split(["fold1", "fold2"], "fold0"),
    Split(["fold0", "fold2"], "fold1"),
    Split(["fold0", "fold1"], "fold2"),
)


def score_finetuned_ensembles(
    videos_directory: Path,
    labels_path: Path,
    output_directory: Path,
    *,
    frozen_paths: Sequence[Path],
    seed: int,
) -> None:
    """Print the pooled mAP over `FOLD_SPLITS` of every combination of feature sets."""
    tables_by_ensemble = defaultdict(list)
    for split in FOLD_SPLITS:
        split_directory = output_directory / split.test_subset
        feature_paths = {path.name: path for path in frozen_paths}
        feature_paths["tuned"] = _extract_finetuned_features(
            videos_directory, labels_path, split_directory, split
        )
        checkpoint_paths = {name: split_directory / f"{name}-{seed}" for name in feature_paths}
        for name, features_path in feature_paths.items():
            training = pipeline.train(
                features_path, labels_path, checkpoint_paths[name], seed=seed, **split.options
            )
        for names in _iterate_combinations(list(feature_paths)):
            table = pipeline.detect(
                [feature_paths[name] for name in names], [checkpoint_paths[name] for name in names]
            ).segments
            tables_by_ensemble[names].append(table[table["video"].isin(training.scored_videos)])
    for names, tables in tables_by_ensemble.items():
        table = pd.concat(tables)
        scores = pipeline.evaluate(Detections(table, tuple(table["video"].unique())), labels_path)
        map_percentage = 100 * scores["action"]["average"]
        print(f"{' + '.join(names)}, seed {seed}: {map_percentage:.1f} mAP", flush=True)


def _extract_finetuned_features(
    videos_directory: Path, labels_path: Path, output_directory: Path, split: Split
) -> Path:
    """Return the cache root. A repeated call reuses the weights and the features."""
    finetuning = pipeline.finetune(
        videos_directory,
        labels_path,
        output_directory,
        backbone="timm:resnet18.a1_in1k",
        crop="squash",
        freeze=0.5,
        mirror=False,
        **split.options,
    )
    cache_root = output_directory / "features"
    pipeline.extract(videos_directory, cache_root, weights=finetuning.weights)
    return cache_root


def _iterate_combinations(names: list[str]) -> Iterator[tuple[str, ...]]:
    for size in range(1, len(names) + 1):
        yield from combinations(names, size)
