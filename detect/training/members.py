"""Training the members of one checkpoint, each from a different seed."""

import logging
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch

from detect.checkpoint import Checkpoint, CheckpointMetadata, LossCurve, build_detector
from detect.models.settings import ModelSettings
from detect.training.data import TrainingSet
from detect.training.loop import Trainer
from extract.common.console import format_count

logger = logging.getLogger(__name__)

_LOSS_CURVE_POINTS = 50
_MAX_NARROW_WIDTH = 64


def train_members(
    metadata: CheckpointMetadata,
    data: TrainingSet,
    *,
    excluded_ids: Sequence[Collection[str]],
    state_paths: Sequence[Path],
    device: torch.device,
) -> Checkpoint:
    """Train one member per state path. `excluded_ids` has the videos that each one omits."""
    settings = metadata.settings
    logger.info(
        "Training %s on %s with %s.",
        settings.model.detector,
        format_count(data.video_count, "video"),
        format_count(data.action_count, "action"),
    )
    member_count = len(state_paths)
    members = []
    loss_curves = []
    with _configure_torch(settings.model, device):
        for index, state_path in enumerate(state_paths):
            seed_sequence = np.random.SeedSequence([settings.training.seed, index])
            seed = int(seed_sequence.generate_state(1)[0])
            torch.manual_seed(seed)
            model = build_detector(metadata)
            model.feature_mean.copy_(torch.from_numpy(data.feature_mean))
            model.feature_scale.copy_(torch.from_numpy(data.feature_scale))
            trainer = Trainer(
                model.to(device),
                data,
                settings.training.apply_overrides(seed=seed),
                excluded_ids=excluded_ids[index],
            )
            title = f"Training {index + 1} of {member_count}" if member_count > 1 else "Training"
            members.append(trainer.fit_model(state_path, title=title))
            loss_curves.append(_downsample_losses(trainer.losses))
    return Checkpoint(tuple(members), metadata.model_copy(update={"losses": tuple(loss_curves)}))


def _downsample_losses(losses: list[float]) -> LossCurve:
    intervals = np.array_split(losses, min(len(losses), _LOSS_CURVE_POINTS))
    return tuple(round(float(interval.mean()), 4) for interval in intervals)


@contextmanager
def _configure_torch(settings: ModelSettings, device: torch.device) -> Iterator[None]:
    """Select deterministic, fast kernels. Restore the thread count and random state on exit."""
    is_narrow = (settings.width or 0) <= _MAX_NARROW_WIDTH
    # oneDNN takes longer to set up a narrow convolution than torch takes to compute it.
    uses_onednn = not (is_narrow and settings.detector == "convnet")
    previous_thread_count = torch.get_num_threads()
    # A narrow model's operations are too short to gain from threads, and on a shared core every
    # operation would wait for its slowest thread.
    torch.set_num_threads(1 if is_narrow else previous_thread_count)
    try:
        with (
            torch.random.fork_rng([device] if device.type == "cuda" else []),
            torch.backends.cudnn.flags(enabled=True, deterministic=True),
            torch.backends.mkldnn.flags(enabled=uses_onednn, allow_tf32=None),
        ):
            yield
    finally:
        torch.set_num_threads(previous_thread_count)
