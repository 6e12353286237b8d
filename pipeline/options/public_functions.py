"""Wrapping a command for Python callers: its settings become keywords, and types are checked."""

import functools
import inspect
import numbers
import os
import typing
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from extract.common.errors import CommandError
from pipeline.options.parameters import (
    Parameter,
    get_keyword_annotation,
    get_table_names,
    list_parameters,
    list_union_members,
    read_signature,
)

# The packages of the classes that annotations name without importing them.
_CLASS_PACKAGES = ("pandas", "detect.", "extract.")
_TYPE_DESCRIPTIONS = {
    str: "text",
    int: "an integer",
    float: "a number",
    bool: "True or False",
    os.PathLike: "a path",
    Sequence: "a list of those",
    type(None): "None",
}


@functools.cache
def create_public_function(function: Callable[..., Any]) -> Callable[..., Any]:
    parameters = {parameter.name: parameter for parameter in list_parameters(function)}
    signature = _build_signature(function, parameters.values())

    @functools.wraps(function)
    def call_function(*args: Any, **kwargs: Any) -> Any:
        unknown_names = kwargs.keys() - parameters.keys()
        if unknown_names and get_table_names(function):
            raise CommandError(f"{min(unknown_names)}: no such setting")
        try:
            arguments = signature.bind(*args, **kwargs).arguments
        except TypeError as error:
            raise CommandError(f"{function.__name__}(): {error}.") from None
        arguments = {name: _convert_to_list(value) for name, value in arguments.items()}
        for name, value in arguments.items():
            if not parameters[name].table_name:  # pydantic validates the settings
                _require_type(parameters[name], value)
        return function(**arguments)

    call_function.__module__ = "pipeline"  # so that pickle finds this wrapper
    call_function.__signature__ = signature  # type: ignore[attr-defined]
    call_function.__annotations__ = {
        name: parameter.annotation for name, parameter in signature.parameters.items()
    }
    return call_function


def _build_signature(
    function: Callable[..., Any], parameters: Iterable[Parameter]
) -> inspect.Signature:
    """Replace `**options` with a keyword for each setting."""
    signature = read_signature(function)
    signature_parameters = []
    for parameter in parameters:
        if parameter.table_name:
            signature_parameter = inspect.Parameter(
                parameter.name,
                inspect.Parameter.KEYWORD_ONLY,
                default=None,
                annotation=get_keyword_annotation(parameter),
            )
        else:
            declared_parameter = signature.parameters[parameter.name]
            signature_parameter = declared_parameter.replace(annotation=parameter.annotation)
        signature_parameters.append(signature_parameter)
    return signature.replace(parameters=signature_parameters)


def _convert_to_list(value: Any) -> Any:
    """Convert an iterator, a set, an array or a Series. Return any other value unchanged."""
    if isinstance(value, set | frozenset):
        return sorted(value, key=str)
    if isinstance(value, Iterator) or getattr(value, "ndim", None) == 1:
        return list(value)
    return value


def _require_type(parameter: Parameter, value: Any) -> None:
    if not _matches_annotation(value, parameter.annotation):
        members = list_union_members(parameter.annotation)
        expected = ", or ".join(dict.fromkeys(map(_describe_type, members)))
        raise CommandError(f"{parameter.name} must be {expected}, not {value!r:.80}.")


def _matches_annotation(value: Any, annotation: Any) -> bool:
    return any(_matches_type(value, member) for member in list_union_members(annotation))


def _matches_type(value: Any, member: Any) -> bool:
    if isinstance(member, typing.ForwardRef):
        return any(
            base.__name__ == member.__forward_arg__ and base.__module__.startswith(_CLASS_PACKAGES)
            for base in type(value).__mro__
        )
    origin = typing.get_origin(member) or member
    if origin is Sequence:
        if not isinstance(value, Iterable) or isinstance(value, str | bytes | Mapping):
            return False
        return all(_matches_annotation(item, typing.get_args(member)[0]) for item in value)
    if origin is bool:
        return isinstance(value, numbers.Integral) or type(value).__name__ == "bool"  # NumPy's
    if origin is int:
        return isinstance(value, numbers.Integral)
    if origin is float:
        return isinstance(value, numbers.Real)
    return isinstance(value, origin)


def _describe_type(member: Any) -> str:
    if isinstance(member, typing.ForwardRef):
        return (
            "a pandas DataFrame"
            if member.__forward_arg__ == "DataFrame"
            else f"a {member.__forward_arg__}"
        )
    origin = typing.get_origin(member) or member
    return _TYPE_DESCRIPTIONS.get(origin) or f"a {origin.__name__}"
