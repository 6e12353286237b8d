"""The fine-tuning loop, and validation."""

import logging
import time
from itertools import batched
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from detect.training.schedule import TrainingState, compute_learning_rate_factor
from extract.common.console import create_progress_bar
from extract.common.errors import CommandError
from pipeline.finetuning.clip_loader import ClipReader, Clips
from pipeline.finetuning.distributed import DistributedContext
from pipeline.finetuning.model import ClipClassifier
from pipeline.finetuning.samples import Sample, Sampler
from pipeline.finetuning.settings import FinetuneSettings

logger = logging.getLogger(__name__)

_SAVE_INTERVAL_SECONDS = 60.0
_MIN_VALIDATION_INTERVAL_STEPS = 1000
_WARMUP_FRACTION = 0.1
_MAX_GRADIENT_NORM = 5.0
_DEFAULT_LEARNING_RATE = 2e-4
_TRANSFORMER_LEARNING_RATE = 3e-5


class Finetuner:
    def __init__(
        self,
        model: ClipClassifier,
        reader: ClipReader,
        settings: FinetuneSettings,
        context: DistributedContext,
    ) -> None:
        self._model = model
        self._reader = reader
        self._settings = settings
        self._context = context
        self._clips_per_pass = settings.clips_per_pass
        self._scaler = torch.amp.GradScaler(context.device.type, enabled=model.precision == "fp16")
        self._optimiser = _build_optimiser(model, settings)
        self._parameters = [*_list_trainable_parameters(model.network), *model.heads.parameters()]
        self._gradients = _allocate_flat_gradients(self._parameters, context.device)

    @torch.enable_grad()
    def train_model(
        self,
        sampler: Sampler,
        validation_samples: list[Sample],
        *,
        step_count: int,
        state_path: Path,
    ) -> None:
        """Train up to `step_count`, resuming from `state_path` if it exists."""
        components = {
            "network": self._model.network,
            "heads": self._model.heads,
            "optimiser": self._optimiser,
            "scaler": self._scaler,
        }
        state = TrainingState(state_path, components)
        first_step = state.restore_state(step_count).get("step", 0)
        self._require_equal_step(first_step, state_path)
        last_save_time = time.monotonic()
        steps_per_epoch = sampler.clips_per_epoch // self._settings.batch_size
        validation_interval = max(steps_per_epoch, _MIN_VALIDATION_INTERVAL_STEPS)
        batches = map(sampler.sample_batch, range(first_step, step_count))
        local_batches = map(self._context.select_shard, batches)
        with create_progress_bar("Fine-tuning", step_count, "steps", first_step) as progress_bar:
            for step, clips in enumerate(
                self._reader.iterate_batches(local_batches), start=first_step
            ):
                factor = compute_learning_rate_factor(step, step_count, _WARMUP_FRACTION)
                loss = self._run_step(clips, factor)
                progress_bar.set_postfix_str(f"loss {loss:.3f}", refresh=False)
                progress_bar.update()
                completed_count = step + 1
                is_save_due = time.monotonic() - last_save_time >= _SAVE_INTERVAL_SECONDS
                if self._context.rank == 0 and is_save_due:
                    state.save_state(step=completed_count)
                    last_save_time = time.monotonic()
                is_validation_due = completed_count % validation_interval == 0
                if validation_samples and is_validation_due and completed_count < step_count:
                    self._log_accuracy(validation_samples, completed_count)

    @torch.no_grad()
    def compute_accuracy(self, samples: list[Sample]) -> dict[str, float]:
        """Return top-1 accuracy per label space, and over all spaces as "action".

        Background is excluded from the predictions.
        """
        if not samples:
            return {}
        local_samples = self._context.select_shard(samples)
        batches = map(list, batched(local_samples, self._clips_per_pass, strict=False))
        metric_names = [*self._model.heads, "action"]
        # The correct clips per metric, then the total: one tensor needs only one all-reduce.
        counts = torch.zeros(len(metric_names) + 1, device=self._context.device)
        with create_progress_bar("Validating", len(local_samples), "clips") as progress_bar:
            for clips in self._reader.iterate_batches(batches):
                if not clips:  # the whole batch failed to decode
                    continue
                space_logits = self._model.compute_logits(clips)
                predictions = [logits[:, :-1].argmax(1) for logits in space_logits]
                is_correct = torch.stack(predictions, dim=1) == self._build_targets(clips)
                counts[:-2] += is_correct.sum(0)
                counts[-2] += is_correct.all(1).sum()
                counts[-1] += len(clips)
                progress_bar.update(len(clips))
        *correct_counts, clip_count = self._context.reduce_sum(counts).tolist()
        return {
            name: correct_count / max(clip_count, 1)
            for name, correct_count in zip(metric_names, correct_counts, strict=True)
        }

    def _require_equal_step(self, first_step: int, state_path: Path) -> None:
        first_steps = self._context.gather_objects(first_step)
        if len(set(first_steps)) > 1:
            raise CommandError(
                f"The ranks would resume from different steps: {first_steps}. "
                f"Every rank must read the same {state_path}."
            )

    def _log_accuracy(self, samples: list[Sample], step: int) -> None:
        accuracy = self.compute_accuracy(samples)
        summary = ", ".join(f"{name} {value:.1%}" for name, value in accuracy.items())
        logger.info("Validation accuracy after step %s: %s.", step, summary)

    def _run_step(self, clips: Clips, learning_rate_factor: float) -> float:
        """Update the parameters, and return the loss summed over all ranks."""
        loss = self._context.reduce_sum(self._compute_gradients_with_retry(clips))
        if not loss.isfinite():
            raise CommandError(
                f"Fine-tuning diverged: the loss is {loss.item()}. Lower --learning-rate."
            )
        self._context.reduce_sum(self._gradients)
        self._scaler.scale(loss)  # initialises the scaler on a rank that had no clips
        self._scaler.unscale_(self._optimiser)
        nn.utils.clip_grad_norm_(self._parameters, _MAX_GRADIENT_NORM, foreach=True)
        for group in self._optimiser.param_groups:
            group["lr"] = group["peak"] * learning_rate_factor
        self._scaler.step(self._optimiser)
        self._scaler.update()
        return loss.item()

    def _compute_gradients_with_retry(self, clips: Clips) -> Tensor:
        """Halve `clips_per_pass` after each out-of-memory error."""
        while True:
            try:
                return self._compute_gradients(clips)
            except torch.OutOfMemoryError:
                if self._clips_per_pass == 1:
                    raise CommandError(
                        "The GPU ran out of memory with a single clip per pass. "
                        f"Raise --freeze, which is {self._settings.freeze:g}."
                    ) from None
                self._clips_per_pass //= 2

    def _compute_gradients(self, clips: Clips) -> Tensor:
        """Overwrite the gradients, and return this rank's term of the loss."""
        local_loss = torch.zeros(1, device=self._context.device)
        self._gradients.zero_()
        for start in range(0, len(clips), self._clips_per_pass):
            loss = self._compute_loss(clips[start : start + self._clips_per_pass])
            self._scaler.scale(loss).backward()
            local_loss += loss.detach()
        return local_loss

    def _compute_loss(self, clips: Clips) -> Tensor:
        """Divide by the global batch size, so that passes and ranks sum to the mean."""
        space_logits = self._model.compute_logits(clips)
        space_targets = self._build_targets(clips).T
        smoothing = self._settings.label_smoothing
        unlabelled_classes = [sample.unlabelled_classes for sample, _ in clips]
        losses = [
            compute_cross_entropy(logits, targets, unlabelled_classes, smoothing)
            for logits, targets in zip(space_logits, space_targets, strict=True)
        ]
        return torch.stack(losses).mean() / self._settings.batch_size

    def _build_targets(self, clips: Clips) -> Tensor:
        """Return [clips, label spaces] class indices."""
        return torch.tensor([sample.classes for sample, _ in clips], device=self._context.device)


def compute_cross_entropy(
    logits: Tensor, targets: Tensor, unlabelled_classes: list[tuple[int, ...]], smoothing: float
) -> Tensor:
    """Sum over the clips. A clip's softmax omits its unlabelled classes, which may be present."""
    if not any(unlabelled_classes):
        return functional.cross_entropy(logits, targets, reduction="sum", label_smoothing=smoothing)
    is_unlabelled = torch.zeros(logits.shape, dtype=torch.bool)
    for clip_index, class_indices in enumerate(unlabelled_classes):
        is_unlabelled[clip_index, list(class_indices)] = True
    is_unlabelled = is_unlabelled.to(logits.device)
    log_probabilities = logits.masked_fill(is_unlabelled, -torch.inf).log_softmax(1)
    log_probabilities = log_probabilities.masked_fill(is_unlabelled, 0)
    target_loss = functional.nll_loss(log_probabilities, targets, reduction="sum")
    uniform_losses = -log_probabilities.sum(1) / (~is_unlabelled).sum(1)
    return (1 - smoothing) * target_loss + smoothing * uniform_losses.sum()


def _list_trainable_parameters(network: nn.Module) -> list[nn.Parameter]:
    return [parameter for parameter in network.parameters() if parameter.requires_grad]


def _build_optimiser(model: ClipClassifier, settings: FinetuneSettings) -> torch.optim.AdamW:
    """Each group's "peak" is its maximum learning rate. Resume files store that key."""
    is_transformer = any(isinstance(layer, nn.LayerNorm) for layer in model.network.modules())
    default_rate = _TRANSFORMER_LEARNING_RATE if is_transformer else _DEFAULT_LEARNING_RATE
    learning_rate = settings.learning_rate or default_rate
    parameters = _list_trainable_parameters(model.network)
    weights = [parameter for parameter in parameters if parameter.ndim > 1]
    biases_and_scales = [parameter for parameter in parameters if parameter.ndim <= 1]
    groups: list[dict[str, Any]] = [
        {"params": weights, "peak": learning_rate},
        {"params": biases_and_scales, "peak": learning_rate, "weight_decay": 0},
        {"params": list(model.heads.parameters()), "peak": settings.head_learning_rate},
    ]
    return torch.optim.AdamW(groups, weight_decay=settings.weight_decay, fused=True)


def _allocate_flat_gradients(parameters: list[nn.Parameter], device: torch.device) -> Tensor:
    """Make every gradient a view of the returned tensor, so that one all-reduce sums them all."""
    sizes = [parameter.numel() for parameter in parameters]
    gradients = torch.zeros(sum(sizes), device=device)
    for parameter, gradient in zip(parameters, gradients.split(sizes), strict=True):
        parameter.grad = gradient.as_strided(parameter.shape, parameter.stride())
    return gradients
