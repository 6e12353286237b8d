"""Deriving a public function's parameters from its signature and from the settings that it names.

The command line, the Python keywords and the reference pages are all built from these records.
"""

import annotationlib
import inspect
import os
import typing
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from extract.common.markers import Flag

REQUIRED = inspect.Parameter.empty

_tables_by_function: dict[Callable[..., Any], tuple[str, ...]] = {}


@dataclass(frozen=True)
class Parameter:
    name: str
    annotation: Any
    default: Any  # or REQUIRED
    flag: Flag | None
    table_name: str | None = None  # for a setting, its table in a TOML recipe


def use_settings[Function: Callable[..., Any]](*table_names: str) -> Callable[[Function], Function]:
    """Make the flags of these recipe tables the function's `**options`."""

    def register_function(function: Function) -> Function:
        _tables_by_function[function] = table_names
        return function

    return register_function


def get_table_names(function: Callable[..., Any]) -> tuple[str, ...]:
    return _tables_by_function.get(function, ())


def read_signature(function: Callable[..., Any]) -> inspect.Signature:
    """Names that only a type checker imports become forward references."""
    return inspect.signature(function, annotation_format=annotationlib.Format.FORWARDREF)


def list_parameters(function: Callable[..., Any]) -> list[Parameter]:
    """List the declared parameters, and then the settings."""
    parameters = []
    for parameter in read_signature(function).parameters.values():
        if parameter.kind is parameter.VAR_KEYWORD:
            continue
        annotation = parameter.annotation
        flag = None
        if typing.get_origin(annotation) is Annotated:
            annotation, flag = typing.get_args(annotation)
        parameters.append(Parameter(parameter.name, annotation, parameter.default, flag))
    for table_name in get_table_names(function):
        parameters += list_setting_parameters(table_name)
    return parameters


def list_setting_parameters(table_name: str) -> list[Parameter]:
    from pipeline.options.recipe import get_settings_class  # pydantic is slow to import

    settings_class = get_settings_class(table_name)
    fields = settings_class.model_fields
    return [
        Parameter(name, fields[name].annotation, fields[name].default, flag, table_name)
        for name, flag in settings_class.get_flags().items()
    ]


def list_union_members(annotation: Any) -> list[Any]:
    """Flatten unions and `type` aliases."""
    if isinstance(annotation, typing.TypeAliasType):
        value = annotationlib.call_evaluate_function(
            annotation.evaluate_value, annotationlib.Format.FORWARDREF
        )
        return list_union_members(value)
    if typing.get_origin(annotation) is not typing.Union:
        return [annotation]
    return [member for part in typing.get_args(annotation) for member in list_union_members(part)]


def get_keyword_annotation(parameter: Parameter) -> Any:
    """Return what a Python caller may pass for a setting. None leaves the setting unset."""
    origin = typing.get_origin(list_union_members(parameter.annotation)[0])
    if parameter.flag and parameter.flag.is_list:
        return str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | None
    if origin is tuple:
        return str | Sequence[str] | None
    if origin is typing.Literal:
        return str | None
    return parameter.annotation | None
