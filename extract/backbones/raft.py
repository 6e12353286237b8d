"""torchvision's RAFT as an optical flow estimator."""

from pathlib import Path

import numpy as np
import torch
from torch.nn import functional
from torchvision.models.optical_flow import raft_large

from extract.backbones.downloads import download_file, get_download_directory
from extract.backbones.releases import PYTORCH_URL
from extract.backbones.state_dicts import load_strictly
from extract.backbones.weights_files import read_tensors

URL = f"{PYTORCH_URL}/raft_large_C_T_SKHT_V1-0b8c9e55.pth"

_SIZE_MULTIPLE = 8  # RAFT's height and width must be divisible by this


def download_raft_weights() -> Path:
    hint = f"Download it on another machine and copy it to {get_download_directory()}."
    return download_file(URL, hint=hint)


class Raft:
    def __init__(self, device: str) -> None:
        path = download_raft_weights()
        network = load_strictly(raft_large(), read_tensors(path), source=path, network_name="RAFT")
        self._network = network.to(device)
        self._device = device

    @torch.inference_mode()
    def __call__(self, first_frame: np.ndarray, second_frame: np.ndarray) -> np.ndarray:
        """Two uint8 RGB [height, width, 3] frames -> flow in pixels, [height, width, 2]."""
        height, width, _ = first_frame.shape
        frames = torch.from_numpy(np.stack([first_frame, second_frame])).to(self._device)
        frames = frames.permute(0, 3, 1, 2) / 127.5 - 1
        padding = (0, -width % _SIZE_MULTIPLE, 0, -height % _SIZE_MULTIPLE)
        frames = functional.pad(frames, padding, mode="replicate")
        flow = self._network(frames[:1], frames[1:])[-1]  # of the last refinement iteration
        return flow[0, :, :height, :width].permute(1, 2, 0).cpu().numpy()
