"""Settings for the architecture of a detector."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from detect.models import NECKS
from detect.models.references import is_reference
from extract.common.markers import Flag, LegacyValue
from extract.common.settings import Settings

WIDTHS = (64, 128, 256, 512)


class ModelSettings(Settings):
    detector: Annotated[
        str, Flag("The neck: convnet, oadt, glformer, or module:Name for a custom class.")
    ] = "convnet"
    members: int | None = Field(
        None,
        ge=1,
        le=64,
        description="The number of networks that are trained and averaged. If unset, 4 for "
        "convnet and 1 for other necks.",
    )
    width: int | None = Field(
        None,
        ge=8,
        le=4096,
        description="The number of channels. If unset, 64, doubled from 2,000, 8,000 and 20,000 "
        "labelled actions.",
    )
    heads: int = Field(4, ge=1, description="The number of attention heads.")
    attention_window: Annotated[int, Field(ge=1, le=1024)] | Literal["full"] = Field(
        9, description="The size of the local attention window in points, or full."
    )
    levels: int | None = Field(
        None,
        ge=1,
        le=12,
        description="The number of pyramid levels. If unset, 3 to 10, depending on the longest "
        "action.",
    )
    time_scales: Annotated[tuple[Annotated[int, Field(ge=1, le=2**20)], ...], LegacyValue((1,))] = (
        Field(
            (),
            description="The network also runs on rows that are averaged in groups of these sizes. "
            "If empty, the powers of 8 that cover the actions' lengths, or 1 if levels is set.",
        )
    )
    drop_path: float = Field(
        0.0, ge=0, lt=1, description="The probability that training skips a transformer branch."
    )
    residual_scale: float = Field(
        0.3, gt=0, description="The initial weight of each transformer branch."
    )
    feature_dropout: float = Field(
        0.5,
        ge=0,
        lt=1,
        description="Dropout on the features. With change_input, a quarter of the crops also have "
        "all features zeroed.",
    )
    change_input: bool = Field(
        True, description="Whether the distances from each row to nearby rows are an input."
    )
    embedding_kernel: Literal[1, 3] = Field(
        1, description="The kernel size of the first convolution."
    )
    towers: Literal[1, 2] = Field(
        1, description="With 2, the class head and the boundary head have separate layers."
    )
    resize_rows: int | None = Field(
        None, ge=8, le=4096, description="If set, every video is resampled to this many rows."
    )
    precision: Literal["auto", "fp32"] = Field(
        "auto", description="auto uses bf16 from a width of 256, if the device supports it."
    )
    one_class: bool = Field(
        False,
        description="Detect segments without classes. --class-scores sets this, and provides the "
        "classes.",
    )
    projection: Literal["depthwise", "linear"] = Field(
        "depthwise", description="GLFormer only: the layer that projects the attention's inputs."
    )
    local_kernels: tuple[Annotated[int, Field(ge=1, le=99)], ...] = Field(
        (1, 3, 5, 7, 11),
        description="GLFormer only: the odd kernel sizes of its local convolutions.",
    )
    local_convolution: Literal["depthwise", "dense"] = Field(
        "depthwise", description="GLFormer only: the type of its local convolutions."
    )
    global_layers: int = Field(
        1, ge=0, le=8, description="GLFormer only: the number of global attention layers."
    )
    # On HAPT's development split, GLFormer scores 95.0 mAP with max-pooling and drop_path = 0,
    # and 91.5 with the paper's strided convolution and drop-path.
    downsampling: Literal["convolution", "max", "average"] = Field(
        "max", description="GLFormer only: the operation that downsamples each level."
    )

    @property
    def has_custom_neck(self) -> bool:
        return self.detector not in NECKS

    @model_validator(mode="after")
    def _validate_architecture(self) -> Self:
        if self.has_custom_neck and not is_reference(self.detector):
            raise ValueError(
                f"detector must be {', '.join(NECKS)} or module:Name, not {self.detector!r}"
            )
        width = self.width or WIDTHS[0]
        if width % self.heads:
            raise ValueError(f"width ({width}) must be a multiple of heads ({self.heads})")
        if any(kernel_size % 2 == 0 for kernel_size in self.local_kernels):
            raise ValueError(f"local_kernels must be odd, not {list(self.local_kernels)}")
        return self
