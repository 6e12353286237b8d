"""Annotations for the parameters that several commands share."""

from typing import Annotated

from extract.common.markers import Flag
from pipeline.options.arguments import (
    AnnotationsArgument,
    DetectionsArgument,
    FeaturesArgument,
    Names,
    PathLike,
    Paths,
)

ANNOTATIONS_FLAG = Flag(
    "Labels: a table of video,start,end,label, a labelling tool's export, or a benchmark's files."
)
CHECKPOINT_FLAG = Flag(
    "A detector's file, or the --out of train or run. Several, with commas, form an ensemble."
)

AnnotationsFlag = Annotated[AnnotationsArgument, ANNOTATIONS_FLAG]
VideosFlag = Annotated[
    Paths, Flag("A directory (with its subdirectories), a video, or a .txt list of videos.")
]
RunVideosFlag = Annotated[Paths | None, Flag("The videos. If unset, those that run was given.")]
SourceFpsFlag = Annotated[
    float | None,
    Flag("The frame rate of videos that store none: bare H.264, or directories of images."),
]
FeaturesFlag = Annotated[
    FeaturesArgument,
    Flag("A cache, or the --out of extract or run. Several, with commas, are concatenated."),
]
DetectionsFlag = Annotated[
    DetectionsArgument, Flag("The JSON file of detect, or the --out of run.")
]
CacheRootFlag = Annotated[PathLike, Flag("The directory that holds the caches.")]
RecipeFlag = Annotated[
    PathLike | None,
    Flag("A TOML file of settings, or glformer-thumos14, glformer-activitynet or oadt-epic100."),
]
ClassScoresFlag = Annotated[
    PathLike | None,
    Flag("A JSON file of each video's class scores, which then label the segments."),
]
DeviceFlag = Annotated[str, Flag("cpu, cuda or cuda:N. auto selects CUDA if it is available.")]
DevicesFlag = Annotated[
    Names, Flag("auto, cpu, cuda or cuda:N; several devices, such as 0,1; or all, for every GPU.")
]
SubsetFlag = Annotated[
    Names, Flag("The subsets to train on, with commas, or all. If unset, the train subset.")
]
TestSubsetFlag = Annotated[Names, Flag("The subsets to score on. If unset, the validation subset.")]
CrossValidateFlag = Annotated[
    str | int | None,
    Flag("Also score by folds of video, or of a label column such as person. video:10 makes ten."),
]
PointToleranceFlag = Annotated[
    float | None,
    Flag(
        "The maximum distance between a point event and a detection that matches it. If unset, 1."
    ),
]
SkipMissingFlag = Annotated[bool | None, Flag("Continue without labelled videos that are missing.")]
AcceptModelLabelsFlag = Annotated[
    bool | None, Flag("Train on unchanged model output, which you have checked.")
]
LabelsCompleteFlag = Annotated[
    bool | None,
    Flag("Declare videos without [labelled] marks fully labelled, even if labels crowd one end."),
]
