"""The command line, whose flags are derived from the public functions and their settings."""

import inspect
import sys
import typing
from collections.abc import Callable
from typing import Annotated, Any

import cyclopts

from extract.common.console import configure_logging
from extract.common.errors import CommandError
from pipeline.cli.commands import COMMANDS, Command
from pipeline.cli.summaries import format_failures
from pipeline.options.arguments import format_flag
from pipeline.options.parameters import REQUIRED, Parameter, list_union_members

_EXIT_FAILED = 1
_EXIT_REJECTED = 2
_GROUP_NAMES = {
    "extract": "Extraction",
    "model": "Detector",
    "training": "Detector",
    "inference": "Detector",
    "finetune": "Fine-tuning",
    "slurm": "Slurm",
}


def run_command(arguments: list[str]) -> int:
    """Return 0 if all is done, 1 if some of the work failed, and 2 if the request is rejected."""
    configure_logging()
    try:
        failures = create_app(arguments)(arguments, exit_on_error=False)
    except cyclopts.CycloptsError:  # cyclopts has printed it
        return _EXIT_REJECTED
    except CommandError as error:
        print(f"Error: {error}", file=sys.stderr)
        return _EXIT_REJECTED
    except OSError as error:
        error_message = str(error).removeprefix(f"[Errno {error.errno}] ")
        advice = "Finished work is kept; run again to continue."
        print(f"Error: {error_message}. {advice}", file=sys.stderr)
        return _EXIT_FAILED
    if failures:
        print(format_failures(failures), file=sys.stderr)
        return _EXIT_FAILED
    return 0


def create_app(arguments: list[str]) -> cyclopts.App:
    """Derive flags only for a command that is in `arguments`, as that imports its settings."""
    app = cyclopts.App(
        name="pipeline",
        help="Turn untrimmed videos into timed, labelled actions. New here? Try: pipeline demo",
        help_format="plaintext",
        version=_read_version,
        default_parameter=cyclopts.Parameter(negative=()),
        result_action="return_value",
    )
    names = {argument.replace("_", "-") for argument in arguments}
    for index, (name, command) in enumerate(COMMANDS.items()):
        parameters = command.list_flags() if name in names else []
        handler = _create_handler(command, parameters)
        app.command(handler, name=name, help=_format_command_help(command), sort_key=index)
    return app


def _create_handler(command: Command, parameters: list[Parameter]) -> Callable[..., Any]:
    def handle_command(*args: Any, **kwargs: Any) -> dict[str, str] | None:
        arguments = signature.bind(*args, **kwargs)
        arguments.apply_defaults()
        return command.execute_command(arguments.arguments)

    signature = inspect.Signature([_convert_parameter(parameter) for parameter in parameters])
    handle_command.__signature__ = signature  # type: ignore[attr-defined]
    handle_command.__annotations__ = {
        name: parameter.annotation for name, parameter in signature.parameters.items()
    }
    return handle_command


def _convert_parameter(parameter: Parameter) -> inspect.Parameter:
    flag = parameter.flag
    assert flag
    names = [format_flag(parameter.name), *flag.aliases]
    value_type = _get_value_type(parameter)
    default = REQUIRED if flag.is_required else parameter.default
    options = cyclopts.Parameter(name=names, help=flag.help)
    if parameter.table_name:
        # The default is None, so that an unset flag does not override a recipe.
        default = None
        options = cyclopts.Parameter(
            name=names,
            help=_format_setting_help(flag.help, parameter.default),
            group=_GROUP_NAMES.get(parameter.table_name, parameter.table_name.title()),
            negative=format_flag(f"no_{parameter.name}") if value_type is bool else (),
        )
    if default is None:
        value_type |= None
    return inspect.Parameter(
        parameter.name,
        inspect.Parameter.POSITIONAL_OR_KEYWORD
        if flag.is_positional
        else inspect.Parameter.KEYWORD_ONLY,
        default=default,
        annotation=Annotated[value_type, options],
    )


def _get_value_type(parameter: Parameter) -> Any:
    """A parameter that accepts a string gets the flag's text, and parses it itself."""
    members = list_union_members(parameter.annotation)
    if str in members:
        return str
    if typing.get_origin(members[0]) is tuple:
        return list[typing.get_args(members[0])[0]]  # type: ignore[misc]
    return members[0]


def _format_command_help(command: Command) -> str:
    """Unwrap the docstring's paragraphs, which cyclopts wraps to the terminal."""
    paragraphs = (inspect.getdoc(command.function) or "").split("\n\n")
    return "\n\n".join(paragraph.replace("\n", " ") for paragraph in paragraphs)


def _format_setting_help(text: str, default: object) -> str:
    if default is None or default is False or default == ():
        return text
    return f"{text} [default: {default}]"


def _read_version() -> str:
    from importlib.metadata import version  # slow to import

    return version("actionspan")
