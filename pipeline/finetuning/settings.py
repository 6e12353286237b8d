"""Settings for fine-tuning a backbone."""

from typing import Annotated

from pydantic import Field

from extract.common.markers import Flag
from extract.common.settings import Settings


class FinetuneSettings(Settings):
    seed: Annotated[int, Field(ge=0, lt=2**32), Flag("The random seed.")] = 0
    epochs: Annotated[
        int | None,
        Field(ge=1),
        Flag("The number of clips from each segment. If unset, 10, or enough for 200 steps."),
    ] = None
    batch_size: Annotated[
        int, Field(ge=1, le=4096), Flag("The number of clips in each step, over all processes.")
    ] = 8
    clips_per_pass: int = Field(
        4,
        ge=1,
        description="The number of clips that a process holds in memory. It is halved if a GPU "
        "runs out of memory, and does not change the update.",
    )
    learning_rate: Annotated[
        float | None,
        Field(gt=0),
        Flag(
            "AdamW's peak rate, reached after a tenth of the steps. If unset, 0.0002, or "
            "0.00003 for a transformer."
        ),
    ] = None
    head_learning_rate: float = Field(
        3e-3, gt=0, description="The peak learning rate of the classification heads."
    )
    weight_decay: float = Field(0.05, ge=0, description="AdamW's weight decay.")
    freeze: Annotated[
        float,
        Field(ge=0, lt=1),
        Flag(
            "The fraction of the layers, from the first, that are not trained. Freezing saves"
            " time and memory."
        ),
    ] = 0.0
    background: float = Field(
        0.25, ge=0, le=10, description="The number of background clips for each labelled segment."
    )
    mirror: Annotated[
        bool,
        Flag(
            "Flip half of the clips horizontally. Use it only if no label distinguishes left "
            "from right."
        ),
    ] = False
    min_crop: float = Field(
        0.75,
        gt=0,
        le=1,
        description="The smallest random crop, as a fraction of the scaled frame's side.",
    )
    colour_jitter: float = Field(
        0.3, ge=0, lt=1, description="The range of random contrast and brightness changes."
    )
    dropout: float = Field(
        0.3, ge=0, lt=1, description="Dropout on the features, before the heads."
    )
    label_smoothing: float = Field(
        0.1, ge=0, lt=1, description="Label smoothing of the class targets."
    )
