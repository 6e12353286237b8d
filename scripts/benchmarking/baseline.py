"""The baseline extractor, which imports nothing from actionspan.

decord reads each frame once at 456x256, and the library's model runs on each window in float32.
As a script, it runs SlowFast: python baseline.py VIDEO WEIGHTS
"""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

DECODED_HEIGHT = 256
DECODED_WIDTH = 456

_WINDOW = 32
_STRIDE = 16
_FPS = 30
_SLOW_PATHWAY_OFFSETS = [0, 4, 8, 13, 17, 22, 26, 31]


@dataclass(frozen=True, kw_only=True)
class Baseline:
    model: Callable[[Tensor], Tensor]  # takes [batch, channels, frames, height, width]
    sample_offsets: Sequence[int]
    scaled_size: tuple[int, int]
    crop_size: tuple[int, int]
    device: torch.device
    estimate_flow: Callable[[np.ndarray, np.ndarray], np.ndarray] | None = None

    @torch.inference_mode()
    def process_video(self, path: Path, *, batch_size: int) -> int:
        """Run the model on every window, and return the window count."""
        import decord

        reader = decord.VideoReader(str(path), width=DECODED_WIDTH, height=DECODED_HEIGHT)
        source_indices = np.arange(0, len(reader), reader.get_avg_fps() / _FPS).astype(int)
        frame_count = len(source_indices)
        window_count = 0
        chunks: list[Tensor] = []  # the two halves of a window
        clips: list[Tensor] = []
        for start in range(0, frame_count, _STRIDE):
            frame_indices = np.arange(start, start + _STRIDE).clip(max=frame_count - 1)
            frames = reader.get_batch(source_indices[frame_indices]).asnumpy()
            chunks = [*chunks[-1:], self._preprocess_frames(frames)]
            if len(chunks) * _STRIDE == _WINDOW:
                clips.append(torch.cat(chunks)[list(self.sample_offsets)].transpose(0, 1))
            is_last_chunk = start + _STRIDE >= frame_count
            if len(clips) == batch_size or (clips and is_last_chunk):
                self.model(torch.stack(clips).contiguous()).cpu()
                window_count += len(clips)
                clips = []
        return window_count

    def _preprocess_frames(self, frames: np.ndarray) -> Tensor:
        if self.estimate_flow:
            flows = [self.estimate_flow(*pair) for pair in pairwise(frames)]
            frames = np.concatenate([frames, [*flows, flows[-1]]], axis=3)
        pixels = torch.from_numpy(frames).to(self.device).permute(0, 3, 1, 2)
        if pixels.shape[2] != self.scaled_size[0]:
            pixels = functional.interpolate(pixels.float(), self.scaled_size, mode="bilinear")
        height, width = pixels.shape[2:]
        crop_height, crop_width = self.crop_size
        top = (height - crop_height) // 2
        left = (width - crop_width) // 2
        cropped_pixels = pixels[:, :, top : top + crop_height, left : left + crop_width]
        return (cropped_pixels / 255 - 0.45) / 0.225


def run_slowfast(blocks: nn.Sequential, clips: Tensor) -> Tensor:
    pathways = blocks([clips[:, :, _SLOW_PATHWAY_OFFSETS], clips])
    return torch.cat([pathway.mean((2, 3, 4)) for pathway in pathways], dim=1)


def main(video_path: Path, weights_path: Path) -> None:
    vars(torch.jit)["script"] = lambda function: function  # fvcore calls it on import
    from pytorchvideo.models.hub import slowfast_r50

    network = slowfast_r50().eval()
    network.load_state_dict(torch.load(weights_path, weights_only=True))
    baseline = Baseline(
        model=partial(run_slowfast, nn.Sequential(*network.blocks[:5])),
        sample_offsets=range(_WINDOW),
        scaled_size=(DECODED_HEIGHT, DECODED_WIDTH),
        crop_size=(256, 256),
        device=torch.device("cpu"),
    )
    print(baseline.process_video(video_path, batch_size=1))


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
