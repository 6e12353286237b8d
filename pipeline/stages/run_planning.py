"""Planning `run` and `train`. Flags, labels and weights are checked before extraction."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from detect.formats import get_detections_writer, require_no_labels
from extract.backbones import resolve_family
from extract.common.errors import CommandError
from extract.common.files import require_creatable
from extract.common.outputs import require_replaceable
from extract.features.finetune_metadata import apply_finetuned_defaults
from extract.features.journal import Journal
from extract.features.recipe import FeatureRecipe
from extract.jobs.extractor import Extractor
from extract.jobs.probing import probe_videos
from extract.jobs.video_ids import VideoIdPlan, plan_video_ids
from extract.runtime.devices import resolve_device
from extract.settings import ExtractSettings
from extract.video.discovery import find_videos
from pipeline.cluster.settings import ExecutionTarget, resolve_target
from pipeline.options.arguments import FeaturesArgument, Names
from pipeline.options.recipe import Recipe
from pipeline.stages.classification import HeadClassifier
from pipeline.stages.detection import plan_detection
from pipeline.stages.extraction import open_extractor
from pipeline.stages.feature_inputs import load_features, read_video_paths
from pipeline.stages.label_inputs import list_annotation_paths
from pipeline.stages.plan import Plan, plan_and_execute
from pipeline.stages.result_files import RUN_FILE_NAMES
from pipeline.stages.results import RunResult
from pipeline.stages.training import TrainingRequest, check_probed_videos, plan_training
from pipeline.stages.windows import find_unresolved_class, refine_windows, require_fine_features
from pipeline.web.page import PAGE_HEADER


@dataclass(frozen=True, kw_only=True)
class RunRequest:
    source_paths: list[Path]
    output_directory: Path
    recipe: Recipe
    device: Names = "auto"
    training: TrainingRequest | None = None
    checkpoint_paths: list[Path] | None = None
    class_scores_path: Path | None = None
    notice: str = ""


def execute_run(request: RunRequest) -> RunResult:
    result = plan_and_execute(partial(plan_run, request)).run_result
    assert result is not None
    return result


def plan_run(request: RunRequest, exit_stack: ExitStack) -> Plan:
    """`exit_stack` stops the plan's decoder processes."""
    settings = apply_finetuned_defaults(request.recipe.extract)
    target = resolve_target(request.device, request.recipe.slurm)
    cache_root = request.output_directory / "features"
    videos = find_videos(request.source_paths, settings.source_fps)
    video_ids = plan_video_ids(videos, cache_root, Journal(cache_root))
    resolve_device(target.local_device)
    plan = Plan(
        recipe=request.recipe.model_copy(update={"extract": settings}),
        target=target,
        output_directory=request.output_directory,
        source_paths=tuple(request.source_paths),
        video_ids=video_ids,
        output_paths=_plan_outputs(request),
        notice=request.notice,
    )
    if request.training:
        plan = _plan_training_run(
            plan, request.training, request.class_scores_path, video_ids, exit_stack
        )
    elif request.checkpoint_paths is not None:
        plan = _plan_checkpoint_run(
            plan, request.checkpoint_paths, request.class_scores_path, exit_stack
        )
    else:
        plan = _plan_classifier_run(plan, exit_stack)
    extractions = [
        extractor.plan_extraction(video_ids.videos, cache_root, video_ids.journal, verify=True)
        for extractor in plan.extractors
    ]
    return replace(plan, extractions=tuple(extractions))


def plan_train(
    request: TrainingRequest,
    *,
    recipe: Recipe,
    features: FeaturesArgument,
    output_directory: Path,
    device: str = "auto",
    class_scores_path: Path | None = None,
) -> Plan:
    resolve_device(device)
    feature_set = load_features(features)
    video_paths = read_video_paths(feature_set)
    training = plan_training(request, recipe, feature_set.ids, video_paths, class_scores_path)
    if not request.allow_coarse_features:
        require_fine_features(training.split.training, feature_set)
    require_creatable(output_directory)
    return Plan(
        recipe=recipe,
        target=ExecutionTarget((device,)),
        output_directory=output_directory,
        features=feature_set,
        training=training,
    )


def _plan_outputs(request: RunRequest) -> tuple[Path, ...]:
    """Return the result files, none of which may hold a user's own data."""
    paths = tuple(request.output_directory / name for name in RUN_FILE_NAMES)
    ranking_path, confident_path, summary_path, report_path = paths
    get_detections_writer(ranking_path)
    get_detections_writer(confident_path)
    require_no_labels(summary_path)
    require_replaceable(report_path, PAGE_HEADER)
    annotation_paths = list_annotation_paths(request.training and request.training.annotations)
    for path in paths:
        if path.resolve() in annotation_paths:
            raise CommandError(
                f"The results would overwrite the labels in {path}. Rename them, or change --out."
            )
    return paths


def _plan_training_run(
    plan: Plan,
    request: TrainingRequest,
    class_scores_path: Path | None,
    video_ids: VideoIdPlan,
    exit_stack: ExitStack,
) -> Plan:
    video_paths = {video.id: video.path for video in video_ids.videos}
    training = plan_training(
        request, plan.recipe, list(video_paths), video_paths, class_scores_path
    )
    settings = plan.recipe.extract
    extractor = _open_extractor(plan, settings.split_by_backbone(), exit_stack)
    if shortest := find_unresolved_class(training.split.training, settings):
        preprocessings = [encoder.backbone.preprocessing for encoder in extractor.encoders]
        extractor.unload_encoders()
        settings = refine_windows(settings, shortest, preprocessings)
        plan = replace(plan, recipe=plan.recipe.model_copy(update={"extract": settings}))
        extractor = _open_extractor(plan, settings.split_by_backbone(), exit_stack)
    probes = probe_videos(video_ids.videos, video_ids.journal, extractor.decoders)
    check_probed_videos(training, probes, extractor.settings)
    return replace(plan, training=training, extractors=(extractor,))


def _plan_checkpoint_run(
    plan: Plan, checkpoint_paths: list[Path], class_scores_path: Path | None, exit_stack: ExitStack
) -> Plan:
    detection = plan_detection(checkpoint_paths, plan.recipe, class_scores_path)
    recipes_by_digest = {
        recipe.digest: recipe
        for checkpoint in detection.checkpoints
        for recipe in checkpoint.metadata.recipes
    }
    recipes = tuple(recipes_by_digest.values())
    settings = _resolve_checkpoint_settings(recipes, plan.recipe.extract)
    # Backbones with one timeline share a decoding pass.
    indices_by_timeline = defaultdict(list)
    for index, backbone_settings in enumerate(settings):
        indices_by_timeline[backbone_settings.timeline].append(index)
    extractors = []
    for indices in indices_by_timeline.values():
        extractor = _open_extractor(
            plan, [settings[index] for index in indices], exit_stack, recipes
        )
        for encoder, index in zip(extractor.encoders, indices, strict=True):
            _require_no_differences(encoder.recipe.list_differences(recipes[index]))
        extractors.append(extractor)
    return replace(plan, detection=detection, extractors=tuple(extractors))


def _plan_classifier_run(plan: Plan, exit_stack: ExitStack) -> Plan:
    extraction = plan.recipe.extract.require_mean_pooling("`run` without labels or a checkpoint")
    settings = extraction.split_by_backbone()
    if len(settings) > 1:
        raise CommandError(
            "Several backbones need --annotations, to train a detector on them together."
        )
    extractor = _open_extractor(plan, settings, exit_stack)
    classifier = HeadClassifier(extractor.encoders[0].backbone)
    return replace(plan, classifier=classifier, extractors=(extractor,))


def _open_extractor(
    plan: Plan,
    settings: Sequence[ExtractSettings],
    exit_stack: ExitStack,
    stored_recipes: Sequence[FeatureRecipe] = (),
) -> Extractor:
    for backbone_settings in settings:
        resolve_family(backbone_settings.backbone)
    require_creatable(plan.output_directory)
    require_creatable(plan.output_directory / "features")
    return exit_stack.enter_context(open_extractor(settings, plan.target, stored_recipes))


def _resolve_checkpoint_settings(
    recipes: Sequence[FeatureRecipe], overrides: ExtractSettings
) -> list[ExtractSettings]:
    """Apply the user's settings to each recipe's own, as they may give the weights' new path."""
    if any(recipe.is_imported for recipe in recipes):
        raise CommandError(
            "This detector was trained on imported features, which cannot be made from videos "
            "here. Import those of the new videos, and use `pipeline detect`."
        )
    names = [recipe.backbone for recipe in recipes]
    if "backbone" in overrides.model_fields_set:
        requested_names = [settings.backbone for settings in overrides.split_by_backbone()]
        if list(map(resolve_family, requested_names)) != list(map(resolve_family, names)):
            _require_no_differences([f"backbone is {overrides.backbone}, not {','.join(names)}"])
        names = requested_names
    values = overrides.model_dump(exclude_unset=True, exclude={"backbone", "weights"})
    weights_list = overrides.split_weights(len(names))
    backbone_settings = []
    for recipe, name, weights in zip(recipes, names, weights_list, strict=True):
        stored_settings = ExtractSettings.from_recipe(recipe)
        settings = stored_settings.apply_overrides(backbone=name, weights=weights, **values)
        if stored_settings.crop == "squash" and settings.crop == "whole":  # its earlier name
            settings = settings.apply_overrides(crop="squash")
        backbone_settings.append(settings)
    return backbone_settings


def _require_no_differences(differences: list[str]) -> None:
    if differences:
        raise CommandError(
            "These are not the features that the checkpoint was trained on: "
            f"{'; '.join(differences)}. The checkpoint stores its settings, so omit those flags."
        )
