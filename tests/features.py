"""Synthetic feature caches with detectable actions, written without any video."""

import numpy as np

from extract.features.recipe import FeatureRecipe
from extract.features.storage import FeatureFile, Provenance, write_features
from extract.features.timeline import Timeline

TIMELINE = Timeline()
RECIPE = FeatureRecipe(
    backbone="toy",
    weights="none",
    weights_digest="0" * 64,
    preprocessing={},
    **TIMELINE.model_dump(),
)
PROVENANCE = Provenance("fingerprint", "cpu", "fp32", 1)
# Dropout is off, because 40 epochs are too few to converge with it.
QUICK_RECIPE = """
[model]
width = 32
members = 2
feature_dropout = 0
[training]
epochs = 40
learning_rate = 4e-3
channel_dropout = 0
"""

_TOY_DIMENSION = 16
_PATTERN_DIMENSION = 32


def write_video_features(directory, video_id, features, seconds=10.0, recipe=RECIPE):
    path = directory / recipe.directory_name / f"{video_id}.h5"
    write_features(
        path, FeatureFile(features, seconds, _build_timeline(recipe), recipe, PROVENANCE)
    )
    return path


def write_toy_set(directory, spaces=(3,), seconds=(40, 45, 50, 35, 40, 45, 40, 40)):
    """Write v0, v1 ... with the durations `seconds`, and `spaces[i]` classes in label space i.

    Each class increases two channels. Return rows of (video, start, end, one class per space).
    """
    rng = np.random.default_rng(0)
    actions = []
    for video_index, duration_seconds in enumerate(seconds):
        video_id = f"v{video_index}"
        times = _compute_row_times(TIMELINE, duration_seconds)
        features = rng.normal(0, 0.3, (len(times), _TOY_DIMENSION))
        end = 0.0
        while True:
            start = end + rng.uniform(1, 4)
            end = start + rng.uniform(2, 6)
            if end >= duration_seconds:
                break
            classes = [int(rng.integers(class_count)) for class_count in spaces]
            for space_index, class_index in enumerate(classes):
                channel = 8 * space_index + 2 * class_index
                features[(times > start) & (times < end), channel : channel + 2] += 2
            actions.append((video_id, round(start, 2), round(end, 2), *classes))
        write_video_features(directory, video_id, features, float(duration_seconds))
    return actions


def write_labels(path, actions, held_out=("v6", "v7")):
    lines = ["video,start,end,label,subset"]
    for video_id, start, end, class_id in actions:
        subset = "val" if video_id in held_out else "train"
        lines.append(f"{video_id},{start},{end},class{class_id},{subset}")
    path.write_text("\n".join(lines))
    return path


def write_features_for(directory, segments, durations, columns, recipe=RECIPE, seed=0, noise=0.5):
    """Each class in the `columns` of `segments` adds a random vector to the rows of its actions."""
    timeline = _build_timeline(recipe)
    rng = np.random.default_rng(seed)
    patterns = {}
    for column in columns:
        for label in sorted(set(segments[column])):
            patterns[column, label] = rng.normal(size=_PATTERN_DIMENSION)
    for video_id, duration_seconds in durations.items():
        times = _compute_row_times(timeline, duration_seconds)
        features = rng.normal(0, noise, (len(times), _PATTERN_DIMENSION))
        for action in segments[segments["video"] == video_id].to_dict("records"):
            is_in_action = (times > action["start"]) & (times < action["end"])
            features[is_in_action] += sum(patterns[column, action[column]] for column in columns)
        write_video_features(directory, video_id, features, float(duration_seconds), recipe)
    return directory / recipe.directory_name


def _build_timeline(recipe):
    return Timeline(window=recipe.window, stride=recipe.stride, fps=recipe.fps)


def _compute_row_times(timeline, duration_seconds):
    row_count = timeline.count_rows(int(duration_seconds * timeline.fps))
    return timeline.to_seconds(np.arange(row_count))
