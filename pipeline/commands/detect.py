"""The `detect` command."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Unpack

from extract.common.errors import CommandError
from extract.common.markers import Flag
from pipeline.options.arguments import (
    AnnotationsArgument,
    Names,
    PathLike,
    Paths,
    parse_path,
    parse_paths,
)
from pipeline.options.flags import (
    CHECKPOINT_FLAG,
    ClassScoresFlag,
    DeviceFlag,
    FeaturesFlag,
    RecipeFlag,
)
from pipeline.options.parameters import get_table_names, use_settings

if TYPE_CHECKING:
    from detect.labels.records import Detections
    from pipeline.options.keywords import DetectOptions


@use_settings("inference")
def detect(
    features: FeaturesFlag,
    checkpoint: Annotated[Paths, CHECKPOINT_FLAG],
    out: Annotated[
        PathLike | None,
        Flag(
            "A .json file, or THUMOS14's .txt, for all detections; a .csv for the confident ones.",
            is_required=True,
        ),
    ] = None,
    *,
    recipe: RecipeFlag = None,
    class_scores: ClassScoresFlag = None,
    ensemble_weights: Annotated[
        str | Sequence[float] | None, Flag("One weight for each checkpoint, such as 2,1,1.")
    ] = None,
    annotations: Annotated[
        AnnotationsArgument | None, Flag("Labels on which to choose the ensemble's weights.")
    ] = None,
    subset: Annotated[
        Names, Flag("The subsets of those labels to use. If unset, the validation subset.")
    ] = None,
    device: DeviceFlag = "auto",
    **options: Unpack[DetectOptions],
) -> Detections:
    """Detect actions in cached features.

    Several checkpoints form an ensemble, in which each finds its own caches among the features.
    They have equal weights, unless ensemble weights or annotations are given.
    """
    from pipeline.options.recipe import resolve_settings
    from pipeline.stages.detection import detect_in_features

    if subset and annotations is None:
        raise CommandError("--subset needs --annotations.")
    return detect_in_features(
        features,
        parse_paths(checkpoint),
        recipe=resolve_settings(recipe, options, get_table_names(detect)),
        output_path=None if out is None else parse_path(out),
        class_scores_path=None if class_scores is None else parse_path(class_scores),
        ensemble_weights=ensemble_weights,
        annotations=annotations,
        subset=subset,
        device=device,
    )
