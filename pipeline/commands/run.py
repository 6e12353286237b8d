"""The `run` command."""

from typing import TYPE_CHECKING, Annotated, Unpack

from extract.common.errors import CommandError
from extract.common.markers import Flag
from pipeline.options.arguments import (
    AnnotationsArgument,
    PathLike,
    Paths,
    format_flag,
    parse_path,
    parse_paths,
    parse_video_sources,
)
from pipeline.options.flags import (
    ANNOTATIONS_FLAG,
    CHECKPOINT_FLAG,
    AcceptModelLabelsFlag,
    ClassScoresFlag,
    CrossValidateFlag,
    DevicesFlag,
    LabelsCompleteFlag,
    RecipeFlag,
    SkipMissingFlag,
    SubsetFlag,
    TestSubsetFlag,
    VideosFlag,
)
from pipeline.options.parameters import get_table_names, use_settings

if TYPE_CHECKING:
    from pipeline.options.keywords import RunOptions
    from pipeline.stages.results import RunResult


@use_settings("extract", "model", "training", "inference", "evaluation", "slurm")
def run(
    videos: VideosFlag,
    out: Annotated[PathLike, Flag("The directory for the results.")] = "actionspan-out",
    *,
    annotations: Annotated[AnnotationsArgument | None, ANNOTATIONS_FLAG] = None,
    checkpoint: Annotated[Paths | None, CHECKPOINT_FLAG] = None,
    recipe: RecipeFlag = None,
    device: DevicesFlag = "auto",
    subset: SubsetFlag = None,
    test_subset: TestSubsetFlag = None,
    cross_validate: CrossValidateFlag = None,
    skip_missing: SkipMissingFlag = None,
    accept_model_labels: AcceptModelLabelsFlag = None,
    labels_complete: LabelsCompleteFlag = None,
    class_scores: ClassScoresFlag = None,
    **options: Unpack[RunOptions],
) -> RunResult:
    """Find the actions in videos.

    Extracts features, detects actions in every video, and writes the results and a report.
    With annotations, it first trains a detector and scores it. With a checkpoint, it uses that
    detector. With neither, it labels the videos with the backbone's own classes.
    """
    from pipeline.options.recipe import resolve_settings, select_overrides
    from pipeline.stages.run_planning import RunRequest, execute_run
    from pipeline.stages.training import TrainingRequest

    training = None
    if annotations is None:
        unused_options = {
            "subset": subset,
            "test_subset": test_subset,
            "cross_validate": cross_validate,
            "skip_missing": skip_missing,
            "accept_model_labels": accept_model_labels,
            "labels_complete": labels_complete,
            **select_overrides(options, "model", "training", "evaluation"),
        }
        if checkpoint is None:
            unused_options |= select_overrides(options, "inference")
            unused_options["class_scores"] = class_scores
        for name, value in unused_options.items():
            if value is not None:
                raise CommandError(f"{format_flag(name)} needs --annotations.")
    elif checkpoint is not None:
        raise CommandError(
            "Give --annotations to train a detector or --checkpoint to use one, not both. "
            "`pipeline evaluate` scores a checkpoint's detections."
        )
    else:
        training = TrainingRequest(
            annotations=annotations,
            subset=subset,
            test_subset=test_subset,
            cross_validate=cross_validate,
            skip_missing=bool(skip_missing),
            accept_model_labels=bool(accept_model_labels),
            labels_complete=bool(labels_complete),
        )
    request = RunRequest(
        source_paths=parse_video_sources(videos),
        output_directory=parse_path(out),
        recipe=resolve_settings(recipe, options, get_table_names(run)),
        device=device,
        training=training,
        checkpoint_paths=None if checkpoint is None else parse_paths(checkpoint),
        class_scores_path=None if class_scores is None else parse_path(class_scores),
    )
    return execute_run(request)
