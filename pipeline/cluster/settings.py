"""Settings for where extraction runs."""

import re
from dataclasses import dataclass
from typing import Annotated

from pydantic import Field, field_validator

from extract.common.errors import CommandError
from extract.common.markers import Flag
from extract.common.settings import Settings
from pipeline.options.arguments import Names, parse_names

_RESERVED_SBATCH_OPTIONS = {
    "array",
    "clusters",
    "error",
    "job-name",
    "nodes",
    "ntasks",
    "output",
    "signal",
}


class SlurmSettings(Settings):
    partition: Annotated[
        str | None,
        Field(pattern=r"^[\w.,+-]+$"),
        Flag("Extract in a Slurm job array on this partition."),
    ] = None
    workers: Annotated[int, Field(ge=1, le=1000), Flag("The number of tasks in the array.")] = 8
    gpus: Annotated[
        int | None,
        Field(ge=0, le=64),
        Flag("GPUs for each worker. If unset, 1, or 0 with --device cpu."),
    ] = None
    cpus: Annotated[
        int | None,
        Field(ge=1),
        Flag("CPUs for each worker. If unset, 8 for each GPU, or else the cluster's default."),
    ] = None
    memory_gb: Annotated[
        int | None,
        Field(ge=1),
        Flag(
            "Gigabytes for each worker. If unset, 16 for each GPU, or else the cluster's default."
        ),
    ] = None
    minutes: Annotated[
        int, Field(ge=5), Flag("The time limit after which a worker is requeued.")
    ] = 240
    sbatch: Annotated[
        tuple[str, ...],
        Flag("Any other sbatch option, such as account=lab. Repeat the flag for more."),
    ] = ()
    detach: Annotated[bool, Flag("Submit the job and return without waiting for it.")] = False

    @field_validator("sbatch", mode="before")
    @classmethod
    def _normalize_sbatch_options(cls, value: object) -> object:
        values = [value] if isinstance(value, str) else value
        if not isinstance(values, list | tuple):
            return value  # pydantic reports the type
        options = [str(option).strip().lstrip("-") for option in values]
        for option in options:
            if not re.fullmatch(r"[a-z][a-z_-]+(=.+)?", option):
                raise ValueError(f"give one option as name=value, not {option!r}")
            name = option.partition("=")[0].replace("_", "-")
            if name in _RESERVED_SBATCH_OPTIONS:
                raise ValueError(f"{name} cannot be changed, as monitoring the job depends on it")
        return options


@dataclass(frozen=True)
class ExecutionTarget:
    """Where extraction runs: in this process, on several devices, or on a Slurm cluster."""

    devices: tuple[str, ...]
    slurm: SlurmSettings | None = None

    @property
    def is_distributed(self) -> bool:
        return self.slurm is not None or len(self.devices) > 1 or self.devices == ("all",)

    @property
    def local_device(self) -> str:
        """The device on which this process trains and detects."""
        device = self.devices[0]
        if device == "all" or (self.slurm and device == "cuda"):
            return "auto"
        return device


def resolve_target(device: Names, slurm: SlurmSettings) -> ExecutionTarget:
    devices = tuple(parse_names(device))
    if not devices:
        raise CommandError("--device is empty. Choose auto, cpu, cuda, cuda:N, several, or all.")
    if not slurm.partition:
        return ExecutionTarget(devices)
    if len(devices) > 1 or devices[0] not in ("auto", "all", "cpu", "cuda"):
        raise CommandError(
            f"Slurm assigns the GPUs. Request them with --gpus, not --device {','.join(devices)}."
        )
    return ExecutionTarget(devices, slurm)
