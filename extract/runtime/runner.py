"""The interface for running a network on batches of uint8 clips, and its torch implementation."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext

import numpy as np
import torch
from torch import Tensor

from extract.common.errors import CommandError
from extract.runtime.network import Network, convert_to_channels_last
from extract.runtime.pooling import MapShape, count_map_values
from extract.runtime.tf32 import disable_tf32
from extract.video.frame_buffer import FrameBuffer
from extract.video.windows import ClipSlots

logger = logging.getLogger(__name__)

DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}
MIN_COSINE = 0.998  # between any row and its fp32 value

type Frame = np.ndarray | Tensor  # uint8 [height, width, channels], on the host or the device
type Clip = Sequence[Frame] | np.ndarray
type Batch = Sequence[Clip] | np.ndarray


class Runner(ABC):
    """Has no per-video state, so threads share it."""

    name: str
    precision: str
    batch_size = 1  # on a CPU, larger batches exceed the caches
    has_overflowed = False
    thread_count = 1  # the number of concurrent calls that gives the best throughput
    map_shapes: tuple[MapShape, ...] = ()  # as in `Network`

    @property
    def map_bytes(self) -> int:
        """The size of one clip's feature maps, which can far exceed that of its pixels."""
        return count_map_values(self.map_shapes) * np.dtype(np.float32).itemsize

    @abstractmethod
    def __call__(self, batch: Batch) -> np.ndarray:
        """Return float32 [clips, dimension]."""

    def copy_clips(
        self, buffer: FrameBuffer, clips: Sequence[ClipSlots], uploaded_frames: dict[int, Frame]
    ) -> Batch:
        """Return `clips` as inputs. The copy is complete on return, so slots can be released.

        A runner that uploads frames caches them in `uploaded_frames` by slot. The caller removes
        an entry when its slot expires.
        """
        return buffer.gather_clips(clips)

    def pin_buffer(self, buffer: FrameBuffer) -> AbstractContextManager[None]:
        """Speed up `copy_clips` from a long-lived buffer, for the duration of the block."""
        return nullcontext()


class TorchRunner(Runner):
    name = f"torch {torch.__version__}"

    def __init__(self, network: Network, device: torch.device, precision: str) -> None:
        self.precision = precision
        self._device = device
        self._module = convert_to_channels_last(network.module.to(device))
        self.map_shapes = network.map_shapes

    def __call__(self, batch: Batch) -> np.ndarray:
        outputs = self._run_within_memory(batch, self.precision)
        if self.precision == "fp16":
            # A clip that the precision check did not sample may exceed fp16's maximum of 65504.
            is_finite = np.isfinite(outputs).all(axis=1)
            overflow_indices = np.flatnonzero(~is_finite).tolist()
            if overflow_indices:
                self.has_overflowed = True
                overflow_clips = [batch[index] for index in overflow_indices]
                outputs[overflow_indices] = self._run_within_memory(overflow_clips, "fp32")
        return outputs

    def _run_within_memory(self, batch: Batch, precision: str) -> np.ndarray:
        """Halve `batch_size` until the device has enough memory."""
        while True:
            size = min(self.batch_size, len(batch))
            sub_batches = [batch[start : start + size] for start in range(0, len(batch), size)]
            try:
                return np.concatenate([self._run_batch(clips, precision) for clips in sub_batches])
            except torch.OutOfMemoryError:
                if size == 1:
                    raise CommandError(
                        f"{self._device} has too little free memory for a batch of one clip. "
                        "Free some memory, or choose another --device."
                    ) from None
                self.batch_size = size // 2
                logger.info(
                    "%s ran out of memory; the batch size is now %s.", self._device, self.batch_size
                )

    @torch.inference_mode()
    def _run_batch(self, batch: Batch, precision: str) -> np.ndarray:
        dtype = DTYPES.get(precision)
        with disable_tf32(), torch.autocast(self._device.type, dtype, enabled=dtype is not None):
            outputs = self._run_module(self._stack_batch(batch))
            return outputs.float().cpu().numpy()

    def _stack_batch(self, batch: Batch) -> Tensor:
        return torch.from_numpy(np.asarray(batch)).to(self._device)

    def _run_module(self, pixels: Tensor) -> Tensor:
        return self._module(pixels)


def compute_min_cosine(rows: np.ndarray, reference: np.ndarray) -> float:
    """Return the lowest cosine between corresponding rows; 0 if a row is not finite."""
    cosines = torch.cosine_similarity(torch.tensor(rows).double(), torch.tensor(reference).double())
    return cosines.nan_to_num(0).min().item()
