"""The base class of every settings record and stored record."""

from functools import cache
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError, ValidationInfo, model_validator

from extract.common.errors import CommandError
from extract.common.markers import Flag, LegacyValue

_STORED_CONTEXT = "stored"


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @classmethod
    def parse(cls, values: dict[str, Any], origin: str = "") -> Self:
        """Validate a user's values. The error names `origin` and each invalid key."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise CommandError(_format_validation_error(error, origin)) from None

    @classmethod
    def parse_stored(cls, values: dict[str, Any], origin: str) -> Self:
        """Validate a file's values. A missing field takes its legacy value, not its default."""
        try:
            return cls.model_validate(values, context=_STORED_CONTEXT)
        except ValidationError as error:
            raise CommandError(_format_validation_error(error, origin)) from None

    @classmethod
    def get_flags(cls) -> dict[str, Flag]:
        return _find_markers(cls, Flag)

    @classmethod
    def get_legacy_values(cls) -> dict[str, object]:
        return {name: marker.value for name, marker in _find_markers(cls, LegacyValue).items()}

    def apply_overrides(self, **overrides: Any) -> Self:
        """Return a validated copy. An override of None leaves its setting unchanged."""
        values = {name: value for name, value in overrides.items() if value is not None}
        return self.parse(self.model_dump(exclude_unset=True) | values)

    def dump_for_hash(self, *, exclude: frozenset[str] | set[str] = frozenset()) -> dict[str, Any]:
        """Return JSON values, without the fields that have their legacy value."""
        legacy_names = {
            name for name, value in self.get_legacy_values().items() if getattr(self, name) == value
        }
        values = self.model_dump(mode="json", exclude={*exclude, *legacy_names})
        for name in values:
            if isinstance(child := getattr(self, name), Settings):
                values[name] = child.dump_for_hash()
        return values

    @model_validator(mode="before")
    @classmethod
    def _add_legacy_values(cls, values: Any, info: ValidationInfo) -> Any:
        if info.context == _STORED_CONTEXT and isinstance(values, dict):
            return cls.get_legacy_values() | values
        return values


@cache
def _find_markers[Marker](
    settings_class: type[Settings], marker_class: type[Marker]
) -> dict[str, Marker]:
    return {
        name: marker
        for name, field in settings_class.model_fields.items()
        for marker in field.metadata
        if isinstance(marker, marker_class)
    }


def _format_validation_error(error: ValidationError, origin: str) -> str:
    descriptions = []
    for detail in error.errors():
        key = ".".join(map(str, detail["loc"]))
        message = "no such setting" if detail["type"] == "extra_forbidden" else detail["msg"]
        descriptions.append(f"{key}: {message}")
    text = "; ".join(descriptions)
    return f"{origin}: {text}" if origin else text
