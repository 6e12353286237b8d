"""The GPU runners, which upload each frame once as uint8 and assemble clips on the device."""

import logging
import math
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor

from extract.runtime.network import Network
from extract.runtime.runner import MIN_COSINE, Batch, Frame, TorchRunner, compute_min_cosine
from extract.video.frame_buffer import FrameBuffer
from extract.video.windows import ClipSlots

logger = logging.getLogger(__name__)

_BATCH_BYTES = 48 << 20  # eight 32-frame clips at 256 pixels; halved on running out of memory
_MAX_BATCH_SIZE = 128
_CUDA_HOST_REGISTER_PORTABLE = 1


class GpuRunner(TorchRunner):
    thread_count = 2  # one enqueues its batch while the other waits for its outputs

    def __init__(self, network: Network, device: torch.device, precision: str) -> None:
        super().__init__(network, device, precision)
        clip_bytes = math.prod(network.input_shape) + self.map_bytes
        self.batch_size = min(max(_BATCH_BYTES // clip_bytes, 1), _MAX_BATCH_SIZE)
        self._is_cuda = device.type == "cuda"
        if self._is_cuda and device.index is not None:
            torch.cuda.set_device(device)  # or other calls could create a context on GPU 0
        # On a separate stream, an upload does not wait for the network.
        self._upload_stream = torch.Stream(device)
        self._upload_lock = threading.Lock()  # a Stream's context manager is not thread-safe
        # Libraries initialize themselves on their first call, which is not thread-safe.
        self(network.create_example().numpy())
        self.has_overflowed = False  # the example does not count

    def copy_clips(
        self, buffer: FrameBuffer, clips: Sequence[ClipSlots], uploaded_frames: dict[int, Frame]
    ) -> Batch:
        new_slots = sorted(set(chain.from_iterable(clips)) - uploaded_frames.keys())
        if new_slots:
            frames = self._upload_frames(buffer, new_slots)
            uploaded_frames.update(zip(new_slots, frames, strict=True))
        return [[uploaded_frames[slot] for slot in clip] for clip in clips]

    def pin_buffer(self, buffer: FrameBuffer) -> AbstractContextManager[None]:
        return _pin_array(buffer.frames, self._device) if self._is_cuda else nullcontext()

    def _upload_frames(self, buffer: FrameBuffer, slots: list[int]) -> Sequence[Frame]:
        # A batch references its frames until its outputs are on the host, so the allocator cannot
        # reuse their memory while the network's stream reads it.
        shape = (len(slots), *buffer.shape[1:])
        host_frames = torch.from_numpy(buffer.frames)
        # Leaving a stream restores the thread's previous device, which creates a context on it.
        device_context = torch.cuda.device(self._device) if self._is_cuda else nullcontext()
        with self._upload_lock, device_context, self._upload_stream:
            try:
                device_frames = torch.empty(shape, dtype=torch.uint8, device=self._device)
            except torch.OutOfMemoryError:  # they are uploaded with their batch, which can shrink
                return [buffer.frames[slot].copy() for slot in slots]
            slot_ranges = _find_contiguous_ranges(slots)
            targets = device_frames.split([len(slot_range) for slot_range in slot_ranges])
            for target, slot_range in zip(targets, slot_ranges, strict=True):
                source = host_frames[slot_range.start : slot_range.stop]
                target.copy_(source, non_blocking=self._is_cuda)
            if self._is_cuda:
                self._upload_stream.synchronize()
        return device_frames.unbind()

    def _stack_batch(self, batch: Batch) -> Tensor:
        frames = [torch.as_tensor(frame, device=self._device) for clip in batch for frame in clip]
        return torch.stack(frames).unflatten(0, (len(batch), -1))


class CompiledRunner(GpuRunner):
    """Pads every batch to `batch_size`, because each other size would be compiled again."""

    name = f"{GpuRunner.name}, compiled"
    thread_count = 1

    def __init__(self, network: Network, device: torch.device, precision: str) -> None:
        self._compiled_module: Callable[[Tensor], Tensor] = network.module
        super().__init__(network, device, precision)
        logger.info("Compiling the network.")
        example = network.create_example().numpy()
        expected = self(example)
        try:
            self._compiled_module = torch.compile(self._module, dynamic=False)
            cosine = compute_min_cosine(self(example), expected)
            if cosine < MIN_COSINE:
                raise ValueError(f"its cosine to eager mode is {cosine:.4f}, under {MIN_COSINE}")
        except Exception as error:  # a compiler can raise anything
            logger.warning("Not using the compiled network: %s", str(error).partition("\n")[0])
            self._compiled_module = self._module
            self.name = GpuRunner.name

    def _run_module(self, pixels: Tensor) -> Tensor:
        padding_count = max(self.batch_size - len(pixels), 0)
        padding = pixels[-1:].expand(padding_count, *pixels.shape[1:])
        return self._compiled_module(torch.cat([pixels, padding]))[: len(pixels)]


def _find_contiguous_ranges(slots: list[int]) -> list[range]:
    ranges: list[range] = []
    for slot in slots:
        if ranges and ranges[-1].stop == slot:
            ranges[-1] = range(ranges[-1].start, slot + 1)
        else:
            ranges.append(range(slot, slot + 1))
    return ranges


@contextmanager
def _pin_array(array: np.ndarray, device: torch.device) -> Iterator[None]:
    """Page-lock `array` if the driver can. Uploads from pageable memory are only slower."""
    cudart = torch.cuda.cudart()
    address = array.ctypes.data
    status = _call_cudart(
        device, cudart.cudaHostRegister, address, array.nbytes, _CUDA_HOST_REGISTER_PORTABLE
    )
    if status != 0:
        logger.debug("Not pinning a frame buffer: cudaHostRegister returned %s.", status)
    try:
        yield
    finally:
        if status == 0:
            _call_cudart(device, cudart.cudaHostUnregister, address)


def _call_cudart(device: torch.device, function: Callable[..., Any], *arguments: int) -> int:
    """Return the cudaError_t of a call in a temporary thread.

    CUDA stores a thread's last error, and torch would raise it after that thread's next kernel.
    """

    def call_on_device() -> int:
        with torch.cuda.device(device):
            return int(function(*arguments))

    with ThreadPoolExecutor(1) as executor:
        return executor.submit(call_on_device).result()
