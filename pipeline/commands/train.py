"""The `train` command."""

from typing import TYPE_CHECKING, Annotated, Unpack

from extract.common.markers import Flag
from pipeline.options.arguments import PathLike, parse_path
from pipeline.options.flags import (
    AcceptModelLabelsFlag,
    AnnotationsFlag,
    ClassScoresFlag,
    CrossValidateFlag,
    DeviceFlag,
    FeaturesFlag,
    LabelsCompleteFlag,
    RecipeFlag,
    SkipMissingFlag,
    SubsetFlag,
    TestSubsetFlag,
)
from pipeline.options.parameters import get_table_names, use_settings

if TYPE_CHECKING:
    from pipeline.options.keywords import TrainOptions
    from pipeline.stages.results import TrainingResult


@use_settings("model", "training", "inference", "evaluation")
def train(
    features: FeaturesFlag,
    annotations: AnnotationsFlag,
    out: Annotated[PathLike, Flag("The directory for the checkpoint.")],
    *,
    recipe: RecipeFlag = None,
    device: DeviceFlag = "auto",
    subset: SubsetFlag = None,
    test_subset: TestSubsetFlag = None,
    cross_validate: CrossValidateFlag = None,
    skip_missing: SkipMissingFlag = None,
    accept_model_labels: AcceptModelLabelsFlag = None,
    labels_complete: LabelsCompleteFlag = None,
    allow_coarse_features: Annotated[
        bool, Flag("Train even if most actions of a class fall between two feature rows.")
    ] = False,
    class_scores: ClassScoresFlag = None,
    **options: Unpack[TrainOptions],
) -> TrainingResult:
    """Train a detector on cached features, and score it. Run it again to resume."""
    from detect.checkpoint import FILE_NAME
    from pipeline.options.recipe import is_builtin_recipe, resolve_settings
    from pipeline.stages.plan import execute_plan
    from pipeline.stages.results import TrainingResult
    from pipeline.stages.run_planning import plan_train
    from pipeline.stages.training import TrainingRequest

    request = TrainingRequest(
        annotations=annotations,
        subset=subset,
        test_subset=test_subset,
        cross_validate=cross_validate,
        skip_missing=bool(skip_missing),
        accept_model_labels=bool(accept_model_labels),
        labels_complete=bool(labels_complete),
        allow_coarse_features=allow_coarse_features or is_builtin_recipe(recipe),
    )
    plan = plan_train(
        request,
        recipe=resolve_settings(recipe, options, get_table_names(train)),
        features=features,
        output_directory=parse_path(out),
        device=device,
        class_scores_path=None if class_scores is None else parse_path(class_scores),
    )
    result = execute_plan(plan).run_result
    assert result is not None
    return TrainingResult(
        checkpoint=plan.output_directory / FILE_NAME,
        scored_videos=result.scored_videos,
        scores=result.scores,
        failures=result.failures,
        cross_validation=result.cross_validation,
    )
