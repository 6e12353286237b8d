"""The `finetune` command."""

from typing import TYPE_CHECKING, Annotated, Unpack

from extract.common.errors import CommandError
from extract.common.markers import Flag
from pipeline.options.arguments import PathLike, parse_path, parse_video_sources
from pipeline.options.flags import (
    AcceptModelLabelsFlag,
    AnnotationsFlag,
    DeviceFlag,
    RecipeFlag,
    SkipMissingFlag,
    SubsetFlag,
    TestSubsetFlag,
    VideosFlag,
)
from pipeline.options.parameters import get_table_names, use_settings

if TYPE_CHECKING:
    from pipeline.finetuning.session import FinetuneResult
    from pipeline.options.keywords import FinetuneOptions


@use_settings("extract", "finetune")
def finetune(
    videos: VideosFlag,
    annotations: AnnotationsFlag,
    out: Annotated[PathLike, Flag("The directory for the weights.")],
    *,
    subset: SubsetFlag = None,
    test_subset: TestSubsetFlag = None,
    skip_missing: SkipMissingFlag = None,
    accept_model_labels: AcceptModelLabelsFlag = None,
    recipe: RecipeFlag = None,
    device: DeviceFlag = "auto",
    **options: Unpack[FinetuneOptions],
) -> FinetuneResult:
    """Fine-tune a backbone on your labels. Run it again to resume; torchrun uses several GPUs."""
    from detect.labels.splits import split_videos
    from extract.features.finetune_metadata import apply_finetuned_defaults
    from extract.video.discovery import find_videos
    from pipeline.finetuning.session import LabelledVideos, finetune_backbone
    from pipeline.options.recipe import resolve_settings
    from pipeline.stages.label_inputs import load_annotations

    settings = resolve_settings(recipe, options, get_table_names(finetune))
    extraction, *other_backbones = apply_finetuned_defaults(settings.extract).split_by_backbone()
    if other_backbones or extraction.decoder != "pyav" or extraction.nvdec or extraction.compile:
        raise CommandError(
            "Fine-tuning takes one backbone, and no --decoder, --nvdec or --compile."
        )

    def load_split() -> LabelledVideos:
        input_videos = find_videos(parse_video_sources(videos), extraction.source_fps)
        video_paths = {video.id: video.path for video in input_videos}
        split = split_videos(
            load_annotations(annotations, ids=video_paths, paths=video_paths),
            list(video_paths),
            settings.resolve_training_subsets(subset),
            settings.resolve_test_subsets(test_subset),
            skip_missing=bool(skip_missing),
            accept_model_labels=bool(accept_model_labels),
            paths=video_paths,
        )
        return LabelledVideos(input_videos, split)

    return finetune_backbone(load_split, extraction, settings.finetune, parse_path(out), device)
