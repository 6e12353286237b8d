"""A loaded network with its preprocessing and classifier."""

import hashlib
import logging
from collections.abc import Collection
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from extract.backbones.classifiers import Classifier
from extract.backbones.feature_maps import MapFunction
from extract.backbones.state_dicts import Tensors, get_checkpoint_tensors, raise_for_invalid_keys
from extract.common.errors import CommandError
from extract.features.preprocessing import Pooling, Preprocessing
from extract.features.recipe import hash_json
from extract.features.training_videos import TrainingVideo, TrainingVideoIndex
from extract.settings import ExtractSettings

logger = logging.getLogger(__name__)

IMAGE_MODEL_FRAME_COUNT = 4  # per window
CONVNET_STRIDE = 32  # input pixels per cell of the last feature map


def create_square_preprocessing(
    resize: int, crop: int, mean: float, std: float, frames: int
) -> Preprocessing:
    """Scale the short side to `resize` and crop the centre, with one `mean` and `std` for RGB."""
    return Preprocessing(
        resize=(resize, resize), crop=(crop, crop), mean=(mean,) * 3, std=(std,) * 3, frames=frames
    )


@dataclass(frozen=True)
class Backbone:
    name: str
    weights: str  # a release name, or absolute paths joined by "+"
    network: nn.Module  # normalised [batch, channels, frames, height, width] -> [batch, dimension]
    preprocessing: Preprocessing
    classifier: Classifier | None
    _: KW_ONLY
    # None if the network needs exactly `preprocessing.frames`. A shorter window repeats frames.
    min_frames: int | None = None
    # The stride or patch size, if the network accepts any multiple of it as a height or width.
    size_multiple: int | None = None
    map_function: MapFunction | None = None  # None if there is no foreground pooling
    is_finetuned: bool = False  # if so, `preprocessing` has the crop of the fine-tuning
    finetuned_on: tuple[TrainingVideo, ...] = ()

    def __post_init__(self) -> None:
        tensors = self.network.state_dict()
        non_finite_keys = [key for key, tensor in tensors.items() if not tensor.isfinite().all()]
        raise_for_invalid_keys(
            f"The weights {self.weights} are damaged", {"not finite": non_finite_keys}
        )

    def apply_settings(self, settings: ExtractSettings) -> Backbone:
        """Return a copy whose preprocessing follows `flow`, `crop`, `pooling` and `window`."""
        preprocessing = self.preprocessing
        overrides: dict[str, Any] = {"pooling": self._resolve_pooling(settings.pooling)}
        if preprocessing.flow:
            overrides["flow"] = settings.flow
        overrides |= self._compute_crop_overrides(settings)
        if self.min_frames is not None:
            if settings.window < self.min_frames:
                raise CommandError(
                    f"{self.name} needs a window of at least {self.min_frames} frames, since its "
                    f"layers downsample time; --window is {settings.window}."
                )
            overrides["frames"] = min(preprocessing.frames, settings.window)
        return replace(self, preprocessing=preprocessing.apply_overrides(**overrides))

    def _resolve_pooling(self, pooling: Pooling | None) -> Pooling:
        if pooling == "foreground" and self.map_function is None:
            raise CommandError(
                f"{self.name} does not support --pooling foreground, because its feature maps are "
                "not available. Set --pooling mean, or choose another --backbone."
            )
        is_pretrained_image_model = self.preprocessing.frame_by_frame and not self.is_finetuned
        if pooling is None and is_pretrained_image_model and self.map_function:
            return "foreground"
        return pooling or "mean"

    def _compute_crop_overrides(self, settings: ExtractSettings) -> dict[str, Any]:
        keeps_finetuned_crop = self.is_finetuned and "crop" not in settings.model_fields_set
        if keeps_finetuned_crop or settings.crop == "center":
            return {}
        height, width = self.preprocessing.crop
        overrides: dict[str, Any] = {"resize": (height, width), "fit": "squash"}
        if settings.crop == "whole" and height == width:
            overrides["size_multiple"] = self.size_multiple
        return overrides

    @cached_property
    def _training_index(self) -> TrainingVideoIndex:
        return TrainingVideoIndex(self.finetuned_on)

    def is_finetuned_on(self, video_id: str, fingerprint: str) -> bool:
        """Whether a training video had this content. Logs a warning if only the name matches."""
        is_training_video = self._training_index.has_video(video_id, fingerprint)
        if not is_training_video and self._training_index.find_by_name(video_id):
            logger.warning(
                "Not counting %s as fine-tuned on: a training video had the same name but other "
                "content. If it is a re-encoded copy, leave it out of the score.",
                video_id,
            )
        return is_training_video

    def compute_weights_digest(self, stored_digests: Collection[str] = ()) -> str:
        """Hash the tensors' values, so that neither their names nor their order matters.

        Some transformers releases split a file's tensors in memory. A digest of that layout is
        returned if it is among `stored_digests`, so that stored checkpoints and caches match.
        """
        digest = hash_tensors(get_checkpoint_tensors(self.network))
        if stored_digests and digest not in stored_digests:
            in_memory_digest = hash_tensors(self.network.state_dict())
            if in_memory_digest in stored_digests:
                return in_memory_digest
        return digest

    def build_uint8_network(self) -> nn.Module:
        """With foreground pooling, the result outputs a list of feature maps."""
        map_function = self.map_function if self.preprocessing.pooling == "foreground" else None
        return _Uint8Network(self.network, self.preprocessing, map_function).eval()


def hash_tensors(tensors: Tensors) -> str:
    """Hash the values of the floating-point tensors, in any order."""
    tensor_hashes = [
        hashlib.sha256(tensor.cpu().contiguous().numpy()).hexdigest()
        for tensor in tensors.values()
        if tensor.is_floating_point()
    ]
    return hash_json(sorted(tensor_hashes))


class _Uint8Network(nn.Module):
    """uint8 RGB [batch, frames, height, width, channels] -> features, or feature maps."""

    mean: Tensor
    std: Tensor

    def __init__(
        self, network: nn.Module, preprocessing: Preprocessing, map_function: MapFunction | None
    ) -> None:
        super().__init__()
        self.network = network
        self.map_function = map_function
        self.is_bgr = preprocessing.bgr
        for name, values in (("mean", preprocessing.mean), ("std", preprocessing.std)):
            pixel_values = 255 * torch.tensor(values)
            # `forward` normalises before it reorders the channels, so the buffers are RGB.
            self.register_buffer(name, pixel_values.flip(0) if self.is_bgr else pixel_values)

    def forward(self, pixels: Tensor) -> Tensor | list[Tensor]:
        # Broadcasting over a pixel row vectorises far better than broadcasting over 3 channels.
        width = pixels.shape[3]
        row_mean = self.mean.repeat(width)
        row_std = self.std.repeat(width)
        clips = ((pixels.flatten(3).float() - row_mean) / row_std).view(pixels.shape)
        if self.is_bgr:
            clips = clips.flip(4)
        clips = clips.permute(0, 4, 1, 2, 3)
        if self.map_function:
            return self.map_function(self.network, clips)
        return self.network(clips)
