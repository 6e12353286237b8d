"""Compare DIS with TV-L1, the flow that I3D was trained on: speed and end-point error.

python scripts/compare_flow.py VIDEO...
"""

import argparse
import time
from itertools import islice, pairwise
from pathlib import Path

import numpy as np

from extract.features.preprocessing import FrameGeometry
from extract.video.flow import MAX_PIXELS, create_flow_estimator
from extract.video.reader import VideoReader
from extract.video.transforms import FrameTransform, crop_center

_GEOMETRY = FrameGeometry(resize=(256, 256), crop=(224, 224))
_PAIR_STRIDE = 60  # in frames

type FramePair = tuple[np.ndarray, np.ndarray]


def _read_frame_pairs(path: Path, pair_count: int) -> list[FramePair]:
    transform = FrameTransform(_GEOMETRY)
    with VideoReader(path) as reader:
        frames = (
            np.ascontiguousarray(transform.scale_upright(frame))
            for frame in reader.iterate_frames()
        )
        # Skip the first frames, in which a camera is still adjusting its exposure.
        stop_index = _PAIR_STRIDE * pair_count + 1
        return list(islice(pairwise(frames), _PAIR_STRIDE, stop_index, _PAIR_STRIDE))


def _benchmark_method(method: str, pairs: list[FramePair]) -> np.ndarray:
    """Print the speed, and return the clipped flow as [pairs, height, width, 2]."""
    estimate_flow = create_flow_estimator(method, "cpu")
    start_time = time.perf_counter()
    flows = [crop_center(estimate_flow(*pair), _GEOMETRY) for pair in pairs]
    print(f"{method}: {len(pairs) / (time.perf_counter() - start_time):.1f} pairs/s")
    return np.clip(flows, -MAX_PIXELS, MAX_PIXELS)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("videos", type=Path, nargs="+")
    parser.add_argument(
        "--pairs", type=int, default=8, help=f"frame pairs per video, {_PAIR_STRIDE} frames apart"
    )
    options = parser.parse_args()
    pairs = []
    for path in options.videos:
        pairs += _read_frame_pairs(path, options.pairs)
    if not pairs:
        parser.error(f"no frame pairs: a video needs at least {_PAIR_STRIDE + 2} frames")
    tvl1_flows = _benchmark_method("tvl1", pairs)
    dis_flows = _benchmark_method("dis", pairs)
    motion = np.linalg.norm(tvl1_flows, axis=3)
    error = np.linalg.norm(dis_flows - tvl1_flows, axis=3)
    masks = {"all pixels": motion >= 0, "pixels with motion over 1": motion > 1}
    for title, mask in masks.items():
        if not mask.any():
            print(f"{title}: none")
            continue
        print(f"{title}: motion {motion[mask].mean():.2f}, error {error[mask].mean():.2f} pixels")
    print(f"{len(pairs)} pairs")


if __name__ == "__main__":
    main()
