"""References of the form `module:Name` to a user's class or function. This imports no torch."""

import inspect
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Any, NamedTuple

from extract.common.errors import CommandError


class Reference(NamedTuple):
    module_name: str
    attribute_name: str


def parse_reference(text: str) -> Reference:
    module_name, _, attribute_name = text.partition(":")
    return Reference(module_name, attribute_name)


def is_reference(text: str) -> bool:
    module_name, attribute_name = parse_reference(text)
    return all(name.isidentifier() for name in [*module_name.split("."), attribute_name])


def import_reference(reference: str, *, setting_name: str) -> Any:
    """Import the module and return its attribute. Errors name `setting_name`."""
    module_name = parse_reference(reference).module_name
    try:
        import_module(module_name)
    except Exception as error:  # the user's module can raise anything
        message = (
            f"Cannot import {module_name} for {setting_name} = {reference!r}: "
            f"{type(error).__name__}: {error}."
        )
        if _is_module_missing(error, module_name):
            message += " Install the module, or add its directory to PYTHONPATH."
        raise CommandError(message) from error
    return get_imported_attribute(reference, setting_name=setting_name)


def get_imported_attribute(reference: str, *, setting_name: str) -> Any:
    """Return the attribute of a module that is in `sys.modules`, and import nothing."""
    module_name, attribute_name = parse_reference(reference)
    try:
        # `getattr` could call a module's `__getattr__`, which may import lazily.
        return inspect.getattr_static(sys.modules[module_name], attribute_name)
    except AttributeError:
        raise CommandError(
            f"{setting_name} is {reference!r}, but the module {module_name} does not define "
            f"{attribute_name}."
        ) from None


def require_parameters(function: Any, parameter_names: Sequence[str], *, description: str) -> None:
    """Raise CommandError unless `function` takes one positional argument for each name."""
    try:
        inspect.signature(function).bind(*parameter_names)
    except TypeError as error:
        raise CommandError(
            f"{description} must accept the arguments ({', '.join(parameter_names)}): {error}."
        ) from None
    except ValueError:  # a compiled function may have no signature
        pass


def _is_module_missing(error: Exception, module_name: str) -> bool:
    """Whether the module or a parent package is missing, rather than one of its dependencies."""
    return isinstance(error, ModuleNotFoundError) and f"{module_name}.".startswith(f"{error.name}.")
