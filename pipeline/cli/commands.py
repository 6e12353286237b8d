"""Each command's public function, and how its result is printed."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from json import dumps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from extract.common.console import format_name_list
from extract.common.errors import CommandError
from extract.common.markers import Flag
from pipeline.cli import summaries
from pipeline.cli.score_tables import format_scores
from pipeline.commands import import_function
from pipeline.commands.backbones import backbones as list_backbones
from pipeline.commands.backbones import fetch as fetch_backbones
from pipeline.options.parameters import Parameter, list_parameters

if TYPE_CHECKING:
    from detect.evaluation.scores import Score
    from detect.labels.records import Detections
    from extract.features.result import ExtractionResult
    from pipeline.finetuning.session import FinetuneResult
    from pipeline.stages.results import RunResult, TrainingResult
    from pipeline.stages.status import CacheStatus

type Failures = dict[str, str]


@dataclass(frozen=True)
class Command:
    function: Callable[..., Any]
    # Takes the result, and returns any failures. Each further parameter is either a flag of its
    # own, or receives the function's argument of the same name.
    print_result: Callable[..., Failures | None]

    def list_flags(self) -> list[Parameter]:
        parameters = [*list_parameters(self.function), *list_parameters(self.print_result)]
        return [parameter for parameter in parameters if parameter.flag]

    def execute_command(self, arguments: dict[str, Any]) -> Failures | None:
        function_names = [parameter.name for parameter in list_parameters(self.function)]
        _, *print_names = [parameter.name for parameter in list_parameters(self.print_result)]
        result = self.function(**{name: arguments[name] for name in function_names})
        return self.print_result(result, **{name: arguments[name] for name in print_names})


def _print_run(result: RunResult) -> Failures:
    print(summaries.format_run(result))
    return result.failures


def _print_extraction(result: ExtractionResult) -> Failures:
    print(summaries.format_extraction(result))
    return result.failures


def _print_statuses(
    statuses: list[CacheStatus], *, json: Annotated[bool, Flag("Print JSON.")] = False
) -> None:
    if json:
        print(dumps({"caches": [vars(status) for status in statuses]}, indent=1, default=str))
    else:
        print("\n\n".join(map(summaries.format_status, statuses)))


def _print_training(result: TrainingResult) -> Failures:
    print(summaries.format_held_out_scores(result))
    print(f"The detector is {result.checkpoint}")
    return result.failures


def _print_detections(detections: Detections, *, out: str) -> Failures:
    print(summaries.format_detections(detections))
    print(f"Wrote {out}")
    return detections.failures


def _print_scores(
    scores: dict[str, Score], *, json: Annotated[bool, Flag("Print fractions as JSON.")] = False
) -> None:
    print(dumps(scores, indent=1, allow_nan=False) if json else format_scores(scores))


def _print_finetuning(result: FinetuneResult) -> Failures:
    if os.environ.get("RANK", "0") == "0":
        print(summaries.format_finetuning(result))
    return result.failures


def _print_path(path: Path) -> None:
    print("Wrote", path)


def _print_paths(paths: list[Path]) -> None:
    print("Wrote", format_name_list(map(str, paths), 3))


def _print_array_export(failures: Failures, *, out: str) -> Failures:
    print(f"The arrays are in {out}, and their timing is in its features.json.")
    return failures


def _describe_backbones(
    *,
    fetch: Annotated[str | None, Flag("Download these backbones, for use offline.")] = None,
    weights: Annotated[str | None, Flag("The weights to download, one for each backbone.")] = None,
    flow: Annotated[str | None, Flag("raft also downloads the RAFT optical flow network.")] = None,
) -> str:
    """List the backbones and their weights, or download some in advance."""
    if fetch is not None:
        return f"Ready for use offline: {', '.join(fetch_backbones(fetch, weights, flow=flow))}"
    if weights or flow:
        raise CommandError("--weights and --flow need --fetch.")
    return summaries.format_backbones(list_backbones())


def _print_text(text: str) -> None:
    print(text)


COMMANDS = {
    "run": Command(import_function("run"), _print_run),
    "demo": Command(import_function("demo"), _print_run),
    "extract": Command(import_function("extract"), _print_extraction),
    "status": Command(import_function("status"), _print_statuses),
    "train": Command(import_function("train"), _print_training),
    "detect": Command(import_function("detect"), _print_detections),
    "evaluate": Command(import_function("evaluate"), _print_scores),
    "export": Command(import_function("export"), _print_paths),
    "export-labels": Command(import_function("export_labels"), _print_path),
    "finetune": Command(import_function("finetune"), _print_finetuning),
    "report": Command(import_function("report"), _print_path),
    "submit": Command(import_function("submit"), _print_path),
    "backbones": Command(_describe_backbones, _print_text),
    "import-features": Command(import_function("import_features"), _print_extraction),
    "export-features": Command(import_function("export_features"), _print_array_export),
}
