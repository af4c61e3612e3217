"""The base class of validated configs and stored records, and their validation messages."""

from collections.abc import Callable, Mapping
from difflib import get_close_matches
from typing import Any, Literal, Self, get_args, get_origin

from pydantic import BaseModel, ConfigDict, ValidationError, ValidationInfo, field_validator

from longplay.common.errors import LongplayError
from longplay.common.urls import redact_urls

MAX_REPORTED_ERRORS = 3


class Config(BaseModel):
    """A frozen model that rejects unknown keys. A field's docstring is its description."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        use_attribute_docstrings=True,
        serialize_by_alias=True,
    )

    @classmethod
    def from_fields(cls, **values: Any) -> Self:
        """Build the model from field names. The constructor takes aliases, as files have them."""
        return cls.model_validate(values, by_name=True, by_alias=False)

    @field_validator("*", mode="before")
    @classmethod
    def _normalize_value(cls, value: Any, info: ValidationInfo) -> Any:
        """Reject booleans in other fields, and accept a Literal's value in any letter case."""
        annotation = cls.model_fields[str(info.field_name)].annotation
        if isinstance(value, bool) and annotation is not bool:
            raise ValueError("this field does not accept a boolean")
        if not isinstance(value, str) or get_origin(annotation) is not Literal:
            return value
        choices = {str(choice).lower(): choice for choice in get_args(annotation)}
        return choices.get(value.strip().lower(), value)


def parse_config[C: Config](
    model: type[C],
    values: object,
    source: object,
    find_line: Callable[[tuple], int | None] | None = None,
) -> C:
    """Validate `values` as a `model`, or raise a LongplayError that names `source`.

    `find_line` maps the key path of an invalid value to its line number in `source`.
    """
    try:
        return model.model_validate(values)
    except ValidationError as error:
        messages = []
        for details in error.errors()[:MAX_REPORTED_ERRORS]:
            line_number = find_line(details["loc"]) if find_line else None
            prefix = f"line {line_number}: " if line_number else ""
            messages.append(prefix + _format_validation_error(model, details))
        separator = ", " if messages[0].startswith("line ") else ": "
        raise LongplayError(f"{source}{separator}{'; '.join(messages)}") from None


def _format_validation_error(model: type[Config], details: Mapping[str, Any]) -> str:
    name = redact_urls(".".join(str(key) for key in details["loc"]))
    if details["type"] == "extra_forbidden":
        suggestions = get_close_matches(str(details["loc"][-1]), _list_field_names(model), n=1)
        return f"{name} is unknown" + (f" (did you mean {suggestions[0]}?)" if suggestions else "")
    if details["type"] == "missing":
        return f"{name} is missing"
    reason = details["msg"].removeprefix("Value error, ")
    if details["type"] in ("model_type", "dict_type"):
        reason = "expected keys and values"
    if isinstance(details["input"], dict) or not name:
        return f"{name}: {reason}" if name else reason
    return f"{name} is {redact_urls(repr(details['input'])):.60}: {reason}"


def _list_field_names(model: type[Config]) -> list[str]:
    """Return the field names of `model` and of the models nested in it."""
    root_schema = model.model_json_schema()
    schemas = [root_schema, *root_schema.get("$defs", {}).values()]
    return [name for schema in schemas for name in schema.get("properties", {})]
