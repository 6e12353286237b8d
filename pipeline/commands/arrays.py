"""The `import-features` and `export-features` commands."""

from typing import TYPE_CHECKING, Annotated

from extract.common.markers import Flag
from pipeline.options.arguments import PathLike, Paths, parse_path, parse_paths
from pipeline.options.flags import CacheRootFlag, FeaturesFlag

if TYPE_CHECKING:
    from extract.features.result import ExtractionResult


def import_features(
    features: Annotated[
        Paths, Flag("npy, npz or HDF5 files, or directories of them, with commas.")
    ],
    out: CacheRootFlag,
    *,
    window: Annotated[int, Flag("The number of frames in each row's window.")],
    stride: Annotated[int, Flag("The number of frames from one row to the next.")],
    fps: Annotated[float | None, Flag("The frame rate. Omit it if each video has its own.")] = None,
    video_info: Annotated[
        PathLike | None, Flag("A JSON or CSV file of each video's frame rate or duration.")
    ] = None,
    name: Annotated[str, Flag("A name for these features.")] = "imported",
    key: Annotated[str | None, Flag("The array to read, if a file has several.")] = None,
    layout: Annotated[
        str | None, Flag("The arrays' axes, such as dimension,rows or rows,crops,dimension.")
    ] = None,
    rescaled: Annotated[
        bool, Flag("The rows were resampled to one length. This needs --video-info.")
    ] = False,
) -> ExtractionResult:
    """Make a cache from features that another tool extracted."""
    from extract.features.arrays import find_arrays
    from extract.features.exporting import read_exported_metadata
    from extract.features.import_timing import ImportSettings
    from extract.features.importing import import_arrays
    from pipeline.stages.label_inputs import load_video_info

    settings = ImportSettings.parse({"window": window, "stride": stride})
    settings = settings.apply_overrides(
        fps=fps, name=name or None, layout=layout, rescaled=rescaled
    )
    cache_root = parse_path(out)
    paths = parse_paths(features)
    sources = find_arrays(paths, key)
    info_by_id = {}
    if video_info is not None:
        paths.append(parse_path(video_info))
        info_by_id = load_video_info(parse_path(video_info), sources)
    return import_arrays(sources, info_by_id, cache_root, settings, read_exported_metadata(paths))


def export_features(
    features: FeaturesFlag, out: Annotated[PathLike, Flag("The directory for the arrays.")]
) -> dict[str, str]:
    """Write a cache as one .npy file for each video, for ActionFormer or OpenTAD.

    The result has an error message for each video that could not be exported.
    """
    from extract.features.exporting import export_arrays
    from pipeline.stages.feature_inputs import load_features, report_changed_videos

    output_directory = parse_path(out)
    feature_set = load_features(features)
    failures = report_changed_videos(feature_set)
    unchanged_ids = [video_id for video_id in feature_set.ids if video_id not in failures]
    return failures | export_arrays(feature_set.select_videos(unchanged_ids), output_directory)
