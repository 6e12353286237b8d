"""Opening the features that a command was given."""

import logging
from collections.abc import Sequence
from pathlib import Path

from extract.features.cache import FeatureSet, open_features
from extract.features.recipe import FeatureRecipe
from extract.jobs.source_videos import find_changed_videos, read_source_paths
from pipeline.options.arguments import FeaturesArgument, parse_paths

logger = logging.getLogger(__name__)


def load_features(features: FeaturesArgument, recipes: Sequence[FeatureRecipe] = ()) -> FeatureSet:
    """With `recipes`, select the caches that have them."""
    if not isinstance(features, FeatureSet):
        return open_features(parse_paths(features), recipes)
    if not recipes:
        return features
    cache_directories = [cache.folder for cache in features.caches]
    return open_features(cache_directories, recipes).select_videos(features.ids)


def read_video_paths(features: FeatureSet) -> dict[str, Path]:
    """Return where each video was when it was extracted."""
    return read_source_paths(features.caches[0].folder.absolute().parent)


def report_changed_videos(features: FeatureSet) -> dict[str, str]:
    """Log and return an error message for each video whose file has changed since extraction."""
    failures = find_changed_videos(features)
    for video_id, error_message in failures.items():
        logger.error("Cannot use the features of %s: %s.", video_id, error_message)
    return failures
