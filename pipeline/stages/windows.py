"""Choosing the windows from the training labels, and rejecting a cache that is too coarse."""

import logging
import shlex
from collections.abc import Sequence

from detect.labels.records import Annotations
from detect.labels.resolution import ShortestClass, find_shortest_class
from extract.common.errors import CommandError
from extract.features.cache import Cache, FeatureSet
from extract.features.journal import Journal
from extract.features.preprocessing import Preprocessing
from extract.features.timeline import Timeline
from extract.jobs.journal_tables import get_source_arguments, get_sources_table_name
from extract.settings import ExtractSettings
from extract.video.windows import compute_sampled_phases

logger = logging.getLogger(__name__)

# By stride. An image backbone averages its window, so a long one would blur short actions.
_IMAGE_WINDOWS = {16: 32, 8: 16, 4: 8, 2: 1, 1: 1}
_SOURCE_PLACEHOLDER = "VIDEOS"


def find_unresolved_class(labels: Annotations, settings: ExtractSettings) -> ShortestClass | None:
    """Return the class that needs finer windows than the default, unless the user set them."""
    shortest = None if labels.is_benchmark else find_shortest_class(labels)
    if shortest is None:
        return None
    if settings.model_fields_set.isdisjoint({"window", "stride"}):
        return shortest if shortest.select_stride(settings.fps) < settings.stride else None
    if shortest.is_unresolved(stride=settings.stride, fps=settings.fps):
        logger.warning(
            "%s Most of them will be missed or misplaced. Consider --stride %s.",
            _describe_coarseness(shortest, settings.stride, settings.fps),
            shortest.select_stride(settings.fps),
        )
    return None


def refine_windows(
    settings: ExtractSettings, shortest: ShortestClass, preprocessings: Sequence[Preprocessing]
) -> ExtractSettings:
    """Return `settings` with windows that resolve `shortest`, and log their cost."""
    is_frame_by_frame = all(preprocessing.frame_by_frame for preprocessing in preprocessings)
    timeline = _select_timeline(settings.timeline, shortest, is_frame_by_frame=is_frame_by_frame)
    cost_ratio = max(
        _compute_clip_rate(timeline, preprocessing)
        / _compute_clip_rate(settings.timeline, preprocessing)
        for preprocessing in preprocessings
    )
    logger.info(
        "%s, so the windows are --window %s --stride %s. Extraction takes up to %g times as long "
        "as with --window %s --stride %s, and the cache is %g times as large.",
        shortest.describe_length(),
        timeline.window,
        timeline.stride,
        cost_ratio,
        settings.window,
        settings.stride,
        settings.stride / timeline.stride,
    )
    return settings.apply_overrides(window=timeline.window, stride=timeline.stride)


def require_fine_features(labels: Annotations, features: FeatureSet) -> None:
    """Imported features cannot be extracted again, and a benchmark has its usual features."""
    if labels.is_benchmark or any(recipe.is_imported for recipe in features.recipes):
        return
    shortest = find_shortest_class(labels)
    cached = Timeline(**features.recipes[0].model_dump(include=set(Timeline.model_fields)))
    if not (shortest and shortest.is_unresolved(stride=cached.stride, fps=cached.fps)):
        return
    is_frame_by_frame = all(
        recipe.preprocessing.get("frame_by_frame") for recipe in features.recipes
    )
    timeline = _select_timeline(cached, shortest, is_frame_by_frame=is_frame_by_frame)
    commands = [
        command for cache in features.caches for command in _list_extract_commands(cache, timeline)
    ]
    raise CommandError(
        f"{_describe_coarseness(shortest, cached.stride, cached.fps)} Extract finer features, "
        "and train on those:\n  " + "\n  ".join(commands) + "\n"
        "To train on these anyway, set --allow-coarse-features."
    )


def _select_timeline(
    timeline: Timeline, shortest: ShortestClass, *, is_frame_by_frame: bool
) -> Timeline:
    """A video backbone keeps its window, because it was trained on clips of that duration."""
    stride = shortest.select_stride(timeline.fps)
    window = _IMAGE_WINDOWS[stride] if is_frame_by_frame else timeline.window
    return Timeline(window=window, stride=stride, fps=timeline.fps)


def _compute_clip_rate(timeline: Timeline, preprocessing: Preprocessing) -> float:
    """Return the network inputs per frame. Overlapping windows share an image backbone's."""
    if not preprocessing.frame_by_frame:
        return 1 / timeline.stride
    phases = compute_sampled_phases(timeline, preprocessing.compute_clip_offsets(timeline))
    return len(phases) / timeline.stride


def _describe_coarseness(shortest: ShortestClass, stride: int, fps: float) -> str:
    return f"{shortest.describe_length()}, but the feature rows are {stride / fps:.2f} s apart."


def _list_extract_commands(cache: Cache, timeline: Timeline) -> list[str]:
    """Return one command for each that filled `cache`, because --videos takes a single path."""
    cache_root = cache.folder.absolute().parent
    output_directory = f"{cache_root}-stride-{timeline.stride}"
    settings = ExtractSettings.from_recipe(cache.recipe).apply_overrides(**timeline.model_dump())
    commands = []
    for entry in Journal(cache_root).get_table(get_sources_table_name(cache)).values():
        source_paths = get_source_arguments(entry)
        source = str(source_paths[0]) if len(source_paths) == 1 else _SOURCE_PLACEHOLDER
        entry_settings = settings.apply_overrides(source_fps=entry.get("source_fps"))
        commands.append(_format_extract_command(source, output_directory, entry_settings))
    return commands or [_format_extract_command(_SOURCE_PLACEHOLDER, output_directory, settings)]


def _format_extract_command(source: str, output_directory: str, settings: ExtractSettings) -> str:
    arguments = ["pipeline", "extract", "--videos", source, "--out", output_directory]
    default_values = ExtractSettings().model_dump(exclude={"backbone", "window", "stride", "crop"})
    for name, value in settings.model_dump().items():
        if value is not None and value != default_values.get(name):
            arguments += [f"--{name.replace('_', '-')}", str(value)]
    return shlex.join(arguments)
