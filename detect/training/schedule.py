"""The learning rate schedule and the resumable state, shared by training and fine-tuning."""

import logging
import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from extract.common.files import open_atomic_writer

logger = logging.getLogger(__name__)


def compute_learning_rate_factor(step: int, step_count: int, warmup_fraction: float) -> float:
    """Linear warm-up, then cosine decay."""
    progress = (step + 0.5) / step_count
    if progress < warmup_fraction:
        return progress / warmup_fraction
    return (1 + math.cos(math.pi * (progress - warmup_fraction) / (1 - warmup_fraction))) / 2


@dataclass(frozen=True)
class TrainingState:
    path: Path
    components: Mapping[str, Any]  # objects with `state_dict` and `load_state_dict`

    def save_state(self, **values: Any) -> None:
        """`values` must include `step`."""
        state_dicts = {name: component.state_dict() for name, component in self.components.items()}
        with open_atomic_writer(self.path) as file:
            torch.save((state_dicts, values), file)

    def restore_state(self, step_count: int) -> dict[str, Any]:
        """Load the components and return the saved values, or {} if there is no valid file."""
        if not self.path.exists():
            return {}
        try:
            state_dicts, values = torch.load(self.path, map_location="cpu", weights_only=True)
        except Exception:  # unpickling a damaged file can raise anything
            logger.warning("%s is damaged, so training restarts at step 0.", self.path)
            return {}
        for name, component in self.components.items():
            if state_dicts.get(name, {}).keys() != component.state_dict().keys():
                logger.warning(
                    "%s has other tensor names in %r, so training restarts at step 0.",
                    self.path,
                    name,
                )
                return {}
        for name, component in self.components.items():
            component.load_state_dict(state_dicts[name])
        if values["step"] < step_count:
            logger.info("Resuming training at step %s of %s.", values["step"], step_count)
        return values
