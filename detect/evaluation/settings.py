"""Settings for scoring detections."""

from typing import Annotated, Literal

from pydantic import Field

from extract.common.markers import Flag
from extract.common.settings import Settings

# The official scripts compute their thresholds with `np.linspace`, whose rounding decides ties.
PROTOCOL_TIOUS = {
    "epic100": (0.1, 0.2, 0.30000000000000004, 0.4, 0.5),
    "activitynet": (0.5, 0.55, 0.6, 0.65, 0.7, 0.75, 0.8, 0.85, 0.8999999999999999, 0.95),
    "thumos14": (0.3, 0.4, 0.5, 0.6, 0.7),
}
COUNT_TIOU = 0.5  # at which detected, missed and false are counted
DEFAULT_POINT_TOLERANCE_SECONDS = 1.0


class EvaluationSettings(Settings):
    protocol: Literal["epic100", "activitynet", "thumos14"] = Field(
        "epic100", description="The scoring rules and their tIoU thresholds."
    )
    tiou: tuple[Annotated[float, Field(gt=0, le=1)], ...] = Field(
        (), description="The tIoU thresholds. If empty, those of the protocol."
    )
    point_tolerance_seconds: Annotated[
        float,
        Field(gt=0, allow_inf_nan=False),
        Flag("The maximum distance between a point event and a detection that matches it."),
    ] = DEFAULT_POINT_TOLERANCE_SECONDS

    @property
    def tious(self) -> tuple[float, ...]:
        return tuple(sorted(set(self.tiou))) or PROTOCOL_TIOUS[self.protocol]
