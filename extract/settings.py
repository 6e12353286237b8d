"""The settings of feature extraction."""

import os
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator

from extract.common.errors import CommandError
from extract.common.markers import Flag
from extract.features.preprocessing import FlowMethod, Pooling
from extract.features.recipe import FeatureRecipe
from extract.features.timeline import Timeline

Crop = Literal["whole", "center", "squash"]


class ExtractSettings(Timeline):
    backbone: Annotated[
        str,
        Flag(
            "A backbone from `pipeline backbones`. Several, separated by commas, share one "
            "decoding pass.",
            is_list=True,
        ),
    ] = "slowfast"
    weights: Annotated[
        str | None,
        Flag(
            "For each backbone, a file or a name such as kinetics400, epic100 or imagenet.",
            is_list=True,
        ),
    ] = None
    source_fps: Annotated[
        float | None,
        Field(gt=0, le=100_000),
        Flag("The frame rate of videos that store none: bare H.264, or directories of images."),
    ] = None
    crop: Annotated[
        Crop,
        Flag(
            "whole keeps the whole frame, and its shape where the network allows; center keeps "
            "the centre; squash scales the whole frame to the network's own shape. If unset, "
            "fine-tuned weights keep their crop."
        ),
    ] = "whole"
    pooling: Annotated[
        Pooling | None,
        Flag(
            "foreground weights the parts of the frame that differ from the video so far; mean is "
            "the backbone's own pooling. If unset, it is foreground for the pretrained image "
            "backbones that support it, and otherwise mean."
        ),
    ] = None
    flow: Annotated[FlowMethod, Flag("The optical flow method of I3D.")] = "dis"
    decoder: Annotated[
        Literal["pyav", "decord"],
        Flag("The video decoder. decord reproduces the features of tools that use it."),
    ] = "pyav"
    precision: Annotated[
        Literal["auto", "fp32", "bf16", "fp16"],
        Flag("The number format. auto selects the fastest one that agrees with fp32."),
    ] = "auto"
    nvdec: Annotated[bool, Flag("Decode on the GPU where the codec allows it.")] = False
    compile: Annotated[
        bool, Flag("Compile the network for the GPU, which takes minutes and needs a C compiler.")
    ] = False

    @field_validator("backbone", "weights", mode="before")
    @classmethod
    def _convert_to_text(cls, value: object) -> object:
        """Join a sequence with commas, and make a path object absolute."""
        if isinstance(value, list | tuple):
            if not all(isinstance(entry, str | os.PathLike | None) for entry in value):
                raise ValueError(f"each entry must be text, a path or None, not {value!r:.80}")
            return ",".join(str(cls._convert_to_text(entry) or "") for entry in value)
        return str(Path(value).absolute()) if isinstance(value, os.PathLike) else value

    @property
    def timeline(self) -> Timeline:
        return Timeline(window=self.window, stride=self.stride, fps=self.fps)

    def split_weights(self, backbone_count: int) -> list[str | None]:
        """Return one entry per backbone. None selects the backbone's default weights."""
        if self.weights is None:
            return [None] * backbone_count
        entries = [self.weights] if backbone_count == 1 else self.weights.split(",")
        if len(entries) != backbone_count:
            raise CommandError(
                f"--weights needs {backbone_count} comma-separated entries, one per backbone, not "
                f"{len(entries)}. An empty entry selects the default."
            )
        return [entry.strip() or None for entry in entries]

    def split_by_backbone(self) -> list[Self]:
        backbones = [name.strip() for name in self.backbone.split(",")]
        weights_entries = self.split_weights(len(backbones))
        return [
            self.model_copy(update={"backbone": backbone, "weights": weights})
            for backbone, weights in zip(backbones, weights_entries, strict=True)
        ]

    def require_mean_pooling(self, purpose: str) -> Self:
        """Return a copy with the pooling that a backbone's own classifier takes."""
        if self.pooling == "foreground":
            raise CommandError(
                f"{purpose} uses the backbone's own classifier, which needs --pooling mean, not "
                "foreground."
            )
        return self.apply_overrides(pooling="mean")

    @classmethod
    def from_recipe(cls, recipe: FeatureRecipe) -> Self:
        preprocessing = recipe.preprocessing
        return cls().apply_overrides(
            **recipe.model_dump(include={"backbone", "weights", "window", "stride", "fps"}),
            crop=_infer_crop(preprocessing),
            pooling=preprocessing.get("pooling", "mean"),
            flow=preprocessing["flow"],
            decoder=preprocessing["decoder"],
        )


def _infer_crop(preprocessing: dict[str, Any]) -> Crop:
    if preprocessing.get("size_multiple"):
        return "whole"
    if preprocessing["fit"] == "squash" and preprocessing["resize"] == preprocessing["crop"]:
        return "squash"
    return "center"
