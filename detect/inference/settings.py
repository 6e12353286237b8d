"""Settings for turning dense predictions into ranked detections."""

from typing import Annotated, Literal

from pydantic import Field

from extract.common.markers import Flag, LegacyValue
from extract.common.settings import Settings


class InferenceSettings(Settings):
    min_score: float = Field(
        0.001, gt=0, lt=1, description="Detections with a lower score are dropped."
    )
    nms_sigma: float = Field(
        0.1,
        gt=0,
        description="Soft-NMS multiplies the score of an overlapping detection by exp(-tIoU^2 / "
        "nms_sigma).",
    )
    # Voting adds 0.8 points of mAP on FIR, and costs 0.4 on HAPT's development split.
    voting_tiou: float = Field(
        0.75,
        gt=0,
        le=1,
        description="Each segment moves to the weighted mean of the candidates that overlap it by "
        "this tIoU. 1 disables voting.",
    )
    # The transition prior adds 0.8 points of mAP on FIR, and 0.4 on HAPT's development split.
    order_weight: float = Field(
        0.25,
        ge=0,
        le=2,
        description="The weight of the class transition counts in the scores. 0 ignores "
        "them, as do the papers' recipes and --class-scores.",
    )
    calibrate_classes: Annotated[bool, LegacyValue(False)] = Field(
        True,
        description="Give each class its own confidence threshold, by moving scores across the "
        "common one. The papers' recipes keep the raw scores.",
    )
    exclusive_actions: Annotated[bool, LegacyValue(False)] = Field(
        True,
        description="With calibrate_classes, confident detections overlap and leave gaps only "
        "where the training labels do.",
    )
    detections_per_minute: int = Field(
        200,
        ge=1,
        le=100_000,
        description="The maximum length of the ranking. A video shorter than a minute counts as "
        "one minute.",
    )
    classes_per_point: int = Field(
        10,
        ge=1,
        le=100,
        description="The number of candidate classes at each point, in each label space.",
    )
    pair_score: Annotated[
        Literal["product", "sum"],
        Flag("Score a verb and noun pair by their geometric mean (product) or mean (sum)."),
    ] = "product"
    # On generated EPIC features, 1 raises verb mAP from 5.7 to 8.5 at equal action mAP, whereas 3
    # lowers action mAP.
    runner_up_penalty: float = Field(
        1.0,
        ge=0,
        le=100,
        description="The exponent of the penalty on verb and noun pairs below a point's best.",
    )
    classes_per_video: int = Field(
        2, ge=1, description="The number of classes that each video takes from --class-scores."
    )
