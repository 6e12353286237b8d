"""Settings for training a detector."""

from typing import Annotated, Literal

from pydantic import Field, field_validator

from detect.models.references import is_reference
from extract.common.markers import Flag, LegacyValue
from extract.common.settings import Settings

BOUNDARY_LOSSES = ("diou", "iou")


class TrainingSettings(Settings):
    seed: Annotated[
        int, Field(ge=0, lt=2**32), Flag("The random seed. The same seed gives the same detector.")
    ] = 0
    optimizer: Annotated[Literal["muon", "adamw"] | None, LegacyValue("adamw")] = Field(
        None,
        description="muon updates the hidden matrices with Muon, and the rest with AdamW. If "
        "unset, muon for a convnet up to a width of 128, and otherwise adamw.",
    )
    epochs: int | None = Field(
        None,
        ge=1,
        description="Passes over the training videos. If unset, 12 with muon and 20 with adamw, or "
        "enough for 170 and 1,400 steps per time scale.",
    )
    warmup_share: float = Field(
        5 / 27,
        ge=0,
        lt=1,
        description="The fraction of the steps over which the learning rate warms up.",
    )
    batch_size: int | None = Field(
        None,
        ge=1,
        le=1024,
        description="The number of crops in each step. If unset, 4 with muon and 2 with adamw.",
    )
    crop_rows: int | None = Field(
        None,
        ge=8,
        description="The length of a crop in rows. If unset, the 95th percentile of the longest "
        "class's actions, from 128 to 2,304.",
    )
    learning_rate: float | None = Field(
        None,
        gt=0,
        description="The peak learning rate, before cosine decay. If unset, 0.008 with muon and "
        "0.002 with adamw, times (128 / width)^2 above a width of 128.",
    )
    weight_decay: float = Field(0.05, ge=0, description="The weight decay of the matrices.")
    # Time stretching adds 2 to 4 points of mAP on FIR.
    time_stretch: float = Field(
        1.7, ge=1, le=4, description="The maximum factor by which a crop is resampled in time."
    )
    scene_shift: float = Field(
        1.0,
        ge=0,
        description="Adds to each crop up to this multiple of the difference between two videos' "
        "mean features, after subtracting the means of their classes.",
    )
    channel_dropout: float = Field(
        0.3,
        ge=0,
        lt=1,
        description="The fraction of feature channels that are masked for a whole crop.",
    )
    point_radius_rows: Annotated[float | None, LegacyValue(None)] = Field(
        None,
        ge=0.5,
        le=64,
        description="A point event is learned as an interval of this many rows to either side. If "
        "unset, 1 to 2, depending on how closely the points follow one another.",
    )
    label_smoothing: float = Field(
        0.0, ge=0, lt=1, description="Label smoothing of the class targets."
    )
    boundary_weight: float = Field(1.0, ge=0, description="The weight of the boundary loss.")
    boundary_loss: str = Field(
        "diou",
        description="The boundary loss: diou (distance-IoU), iou, or module:name for a custom "
        "function.",
    )
    action_loss: Annotated[
        float,
        Field(ge=0),
        Flag("For labels with verbs and nouns, the weight of a focal loss on their product."),
    ] = 0.0

    @property
    def has_custom_loss(self) -> bool:
        return self.boundary_loss not in BOUNDARY_LOSSES

    @field_validator("boundary_loss")
    @classmethod
    def _validate_boundary_loss(cls, value: str) -> str:
        if value not in BOUNDARY_LOSSES and not is_reference(value):
            raise ValueError(f"expected {', '.join(BOUNDARY_LOSSES)} or module:name, not {value!r}")
        return value
