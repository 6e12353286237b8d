"""The optimization loop. Its randomness depends only on the seed and the step, so it can resume."""

import copy
import math
import time
from collections.abc import Collection
from functools import lru_cache
from itertools import batched
from pathlib import Path

import numpy as np
import torch
from torch.optim.swa_utils import get_ema_multi_avg_fn

from detect.models.detector import Detector
from detect.training.crops import Crop, CropSampler
from detect.training.data import TrainingSet
from detect.training.losses import BatchLoss, DetectionLoss
from detect.training.optimizers import ParameterUpdater
from detect.training.schedule import TrainingState, compute_learning_rate_factor
from detect.training.settings import TrainingSettings
from extract.common.console import create_progress_bar
from extract.common.errors import CommandError

SAVE_INTERVAL_SECONDS = 10.0

_EMA_DECAY = 0.999  # per step
_EMA_INTERVAL_STEPS = 4
_NORMALIZER_MOMENTUM = 0.1
_MAX_CPU_PADDING_ROWS = 64  # per crop; above this, a CPU is faster with one crop per forward pass
_SHUFFLE_STREAM = 0
_AUGMENTATION_STREAM = 1


class Trainer:
    def __init__(
        self,
        model: Detector,
        data: TrainingSet,
        settings: TrainingSettings,
        *,
        excluded_ids: Collection[str] = (),
    ) -> None:
        epoch_count = settings.epochs
        batch_size = settings.batch_size
        if not (epoch_count and batch_size and settings.crop_rows and settings.learning_rate):
            raise ValueError("epochs, batch_size, crop_rows and learning_rate must be resolved")
        self.losses: list[float] = []
        self._settings = settings
        self._batch_size = batch_size
        self._peak_learning_rate = settings.learning_rate
        self._sampler = CropSampler(data, settings)
        self._epoch_excerpts = data.list_epoch_excerpts(
            settings.crop_rows, excluded_ids=excluded_ids
        )
        # Excluding videos does not shorten the training.
        total_crop_count = len(data.list_epoch_excerpts(settings.crop_rows))
        self._step_count = epoch_count * math.ceil(total_crop_count / batch_size)
        self._step = 0
        self._loss_normalizer = 0.0  # the running mean of the positive points per batch
        self._loss_function = DetectionLoss(
            settings, data.labels.class_counts, data.class_combinations
        )
        self._model = model.train()
        self._ema_model = copy.deepcopy(model).eval().requires_grad_(False)
        self._parameters = list(model.parameters())
        self._ema_parameters = list(self._ema_model.parameters())
        self._generator = _get_default_generator(model.device)
        self._updater = ParameterUpdater(model, settings)

    def fit_model(self, state_path: Path, *, title: str) -> Detector:
        """Resume from `state_path` if it exists, and return the moving average of the weights."""
        components = {"model": self._model, "average": self._ema_model, **self._updater.optimizers}
        state = TrainingState(state_path, components)
        self._restore_state(state)
        last_save_time = time.monotonic()
        with create_progress_bar(title, self._step_count, "steps", self._step) as progress_bar:
            while self._step < self._step_count:
                self.losses.append(self._train_step())
                progress_bar.set_postfix_str(f"loss {self.losses[-1]:.3f}", refresh=False)
                progress_bar.update()
                if time.monotonic() - last_save_time >= SAVE_INTERVAL_SECONDS:
                    self._save_state(state)
                    last_save_time = time.monotonic()
        self._save_state(state)  # the training of a later member may be interrupted
        return self._ema_model

    def _train_step(self) -> float:
        batch_loss = self._compute_batch_loss(self._sample_batch())
        momentum = max(_NORMALIZER_MOMENTUM, 1 / (self._step + 1))
        positive_count = max(batch_loss.positive_count, 1)
        self._loss_normalizer += momentum * (positive_count - self._loss_normalizer)
        loss = batch_loss.total / self._loss_normalizer
        if not loss.isfinite():
            raise CommandError(
                f"Training diverged at step {self._step}: the loss is {loss.item()}. "
                f"Set training.learning_rate below {self._peak_learning_rate:g}."
            )
        loss.backward()
        factor = compute_learning_rate_factor(
            self._step, self._step_count, self._settings.warmup_share
        )
        self._updater.update_parameters(self._peak_learning_rate * factor)
        self._step += 1
        if self._step % _EMA_INTERVAL_STEPS == 0 or self._step == self._step_count:
            self._update_ema_model()
        return loss.item()

    def _sample_batch(self) -> list[Crop]:
        """Return the crops of the current step, and seed torch for its dropout."""
        seed = self._settings.seed
        excerpts = []
        for crop_index in range(self._step * self._batch_size, (self._step + 1) * self._batch_size):
            epoch, index = divmod(crop_index, len(self._epoch_excerpts))
            permutation = _compute_permutation(len(self._epoch_excerpts), seed, epoch)
            excerpts.append(self._epoch_excerpts[permutation[index]])
        rng = np.random.default_rng([seed, _AUGMENTATION_STREAM, self._step])
        self._generator.manual_seed(int(rng.integers(2**63)))
        return self._sampler.sample_batch(excerpts, rng)

    def _compute_batch_loss(self, crops: list[Crop]) -> BatchLoss:
        row_counts = [crop.example.row_count for crop in crops]
        padding_rows = max(row_counts) * len(crops) - sum(row_counts)
        micro_batch_size = len(crops)
        if self._model.device.type == "cpu" and padding_rows > _MAX_CPU_PADDING_ROWS * len(crops):
            micro_batch_size = 1
        losses = []
        for micro_batch in batched(crops, micro_batch_size, strict=True):
            predictions = self._model.predict_videos([crop.features for crop in micro_batch])
            losses.append(self._loss_function(predictions, [crop.example for crop in micro_batch]))
        return BatchLoss(
            total=torch.stack([loss.total for loss in losses]).sum(),
            positive_count=sum(loss.positive_count for loss in losses),
        )

    def _update_ema_model(self) -> None:
        # The decay warms up, or the initial weights would dominate the average of a short run.
        decay = min(_EMA_DECAY, self._step / (9 + self._step)) ** _EMA_INTERVAL_STEPS
        get_ema_multi_avg_fn(decay)(self._ema_parameters, self._parameters, None)
        # A custom neck may have buffers that training updates, such as batch norm statistics.
        for ema_buffer, buffer in zip(
            self._ema_model.neck.buffers(), self._model.neck.buffers(), strict=True
        ):
            ema_buffer.copy_(buffer)

    def _save_state(self, state: TrainingState) -> None:
        state.save_state(step=self._step, normaliser=self._loss_normalizer, losses=self.losses)

    def _restore_state(self, state: TrainingState) -> None:
        if values := state.restore_state(self._step_count):
            self._step = values["step"]
            self._loss_normalizer = values["normaliser"]
            self.losses = values["losses"]


def _get_default_generator(device: torch.device) -> torch.Generator:
    if device.type == "cuda":
        return torch.cuda.default_generators[device.index]
    return torch.default_generator


@lru_cache(maxsize=1)
def _compute_permutation(count: int, seed: int, epoch: int) -> np.ndarray:
    return np.random.default_rng([seed, _SHUFFLE_STREAM, epoch]).permutation(count)
