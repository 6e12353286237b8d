"""Collective operations between torchrun's ranks. Without torchrun, the world size is 1."""

import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta

import torch

# This module binds the default process group to its functions' default arguments. If a library
# imported it after `init_process_group`, those references would keep the group's threads running
# after `destroy_process_group`, and they would abort the process during interpreter shutdown.
import torch.distributed.nn
from torch import Tensor, distributed

from extract.common.console import NO_PROGRESS_VARIABLE, format_name_list
from extract.common.errors import AbortedError, CommandError
from extract.common.watchdog import TIMEOUT_VARIABLE, get_timeout_seconds, report_progress
from extract.runtime.devices import resolve_auto_device, resolve_device

# For each category, such as "videos": each item's name and its value or fingerprint.
type RankInputs = Mapping[str, Mapping[str, object]]


@dataclass(frozen=True)
class DistributedContext:
    device: torch.device
    rank: int = 0
    world_size: int = 1

    def select_shard[Item](self, items: list[Item]) -> list[Item]:
        return items[self.rank :: self.world_size]

    def gather_objects[Item](self, local_value: Item) -> list[Item]:
        """Return every rank's value, by rank. Blocks until all ranks call it."""
        values = [local_value] * self.world_size
        if self.world_size > 1:
            with _translate_collective_errors():
                distributed.all_gather_object(values, local_value)
        return values

    def reduce_sum(self, values: Tensor) -> Tensor:
        """Sum `values` over all ranks, in place."""
        if self.world_size > 1:
            with _translate_collective_errors():
                distributed.all_reduce(values)
        return values

    def require_equal_inputs(self, inputs: RankInputs) -> None:
        """Raise on every rank if any two differ, since their collectives would then not match."""
        inputs_by_rank = self.gather_objects(inputs)
        for rank, rank_inputs in enumerate(inputs_by_rank):
            if isinstance(rank_inputs, str):  # an error message from `broadcast_errors`
                raise CommandError(f"Rank {rank} cannot start: {rank_inputs}")
        for rank, rank_inputs in enumerate(inputs_by_rank):
            for category, expected in inputs_by_rank[0].items():
                if names := _list_different_keys(expected, rank_inputs[category]):
                    raise CommandError(
                        f"Rank {rank} and rank 0 have different {category}: "
                        f"{format_name_list(names)}. "
                        "Every rank needs the same videos, labels, weights, options and --out."
                    )

    @contextmanager
    def broadcast_errors(self) -> Iterator[None]:
        """Send an error in the block to the ranks that wait in `require_equal_inputs`."""
        try:
            yield
        except (CommandError, OSError) as error:
            self.gather_objects(str(error))
            raise


@contextmanager
def open_distributed_context(device_name: str) -> Iterator[DistributedContext]:
    if device_name == "auto":
        device_name = resolve_auto_device()
    if device_name == "cuda":
        device_name = f"cuda:{os.environ.get('LOCAL_RANK', '0')}"
    device = resolve_device(device_name)
    if int(os.environ.get("WORLD_SIZE", "1")) == 1:
        yield DistributedContext(device)
        return
    if device.type == "cuda":
        torch.cuda.set_device(device)
    backend = "nccl" if device.type == "cuda" else "gloo"
    with _translate_collective_errors():
        distributed.init_process_group(backend, timeout=timedelta(seconds=get_timeout_seconds()))
    if distributed.get_rank() > 0:
        os.environ[NO_PROGRESS_VARIABLE] = "1"
        logging.disable(logging.WARNING)
    try:
        yield DistributedContext(device, distributed.get_rank(), distributed.get_world_size())
    finally:
        distributed.destroy_process_group()


def _list_different_keys(expected: Mapping[str, object], actual: Mapping[str, object]) -> list[str]:
    keys = expected.keys() | actual.keys()
    return sorted(key for key in keys if expected.get(key) != actual.get(key))


@contextmanager
def _translate_collective_errors() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:  # gloo raises the base class of torch's distributed errors
        error_message = str(error).partition("\n")[0]
        raise AbortedError(
            f"Another rank exited, or did not respond within {get_timeout_seconds()} s "
            f"({TIMEOUT_VARIABLE}): {error_message}"
        ) from error
    report_progress()
