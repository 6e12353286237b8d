"""The preprocessing settings that a feature recipe stores."""

from typing import Annotated, Literal, Self

from extract.common.markers import LegacyValue
from extract.common.settings import Settings
from extract.features.input_sizes import Size, select_input_size
from extract.features.timeline import Timeline

FlowMethod = Literal["dis", "tvl1", "raft"]
Pooling = Literal["mean", "foreground"]


class FrameGeometry(Settings):
    """Scale to `resize`, then take the centre `crop`. Sizes are (height, width)."""

    resize: tuple[int, int]
    crop: tuple[int, int]
    fit: Literal["cover", "inside", "squash"] = "cover"  # only "squash" changes the aspect ratio
    fill: tuple[int, ...] = (0, 0, 0)  # the colour of padding, where `crop` exceeds the frame
    interpolation: Literal["bilinear", "bicubic"] = "bilinear"

    def compute_scaled_size(self, height: int, width: int) -> tuple[int, int]:
        if self.fit == "squash":
            return self.resize
        target_height, target_width = self.resize
        is_wider = target_height * width >= target_width * height
        if is_wider == (self.fit == "cover"):
            return target_height, width * target_height // height
        return height * target_width // width, target_width


class Preprocessing(FrameGeometry):
    """Bytes are divided by 255 before `mean` and `std`, which have one value per channel."""

    mean: tuple[float, ...]
    std: tuple[float, ...]
    bgr: bool = False
    flow: FlowMethod | None = None  # if set, the last two channels are optical flow
    frames: int  # sampled evenly inside each window
    frame_by_frame: bool = False  # an image model, whose outputs are averaged
    # If set, `crop` only limits the area, and `resolve_size` gives each video's input size.
    size_multiple: Annotated[int | None, LegacyValue(None)] = None
    pooling: Annotated[Pooling, LegacyValue("mean")] = "mean"  # of the network's feature maps

    def resolve_size(self, display_size: Size) -> Self:
        """Return the preprocessing of a video whose first frame has `display_size`."""
        if self.size_multiple is None:
            return self
        size = select_input_size(display_size, self.crop, self.size_multiple)
        return self.model_copy(update={"resize": size, "crop": size, "size_multiple": None})

    def compute_clip_offsets(self, timeline: Timeline) -> list[tuple[int, ...]]:
        """Return the frame offsets in the window, for each of a row's network inputs."""
        offsets = timeline.compute_sample_offsets(self.frames)
        return [(offset,) for offset in offsets] if self.frame_by_frame else [offsets]

    @property
    def input_shape(self) -> tuple[int, ...]:
        frame_count = 1 if self.frame_by_frame else self.frames
        return frame_count, *self.crop, len(self.mean)
