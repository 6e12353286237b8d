"""The `demo` command."""

from typing import TYPE_CHECKING, Annotated

from extract.common.markers import Flag
from pipeline.options.arguments import PathLike, parse_path
from pipeline.options.flags import DeviceFlag

if TYPE_CHECKING:
    from pipeline.stages.results import RunResult


def demo(
    out: Annotated[PathLike, Flag("A new directory for the demo's files.")] = "actionspan-demo",
    *,
    device: DeviceFlag = "auto",
) -> RunResult:
    """Draw synthetic videos, then train, score and detect on them."""
    from pipeline.stages.demo import run_demo

    return run_demo(parse_path(out), device)
