"""Formats pydantic's validation errors as the key, the cause and the fix. Values are never included."""

import os
from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from typing import Any

from pydantic import BaseModel, ValidationError

_NOT_INTEGER_MESSAGE = "this is not a whole number; write one, such as 20"
_NOT_NUMBER_MESSAGE = "this is not a number; write one, without a unit"
_NOT_STRING_MESSAGE = "this is not text; put it in double quotes"
_NOT_LIST_MESSAGE = "this is not a list; write [[{name}]] above each entry, or a list of words in [...]"
_NOT_TABLE_MESSAGE = "this is not a table; write [{name}] on a line of its own, and its settings below"
_INVALID_CHOICE_MESSAGE = "this is not one of the choices; write {expected}"
_EMPTY_VALUE_MESSAGE = "this is empty; give it a value, or leave the setting out"
_MESSAGES_BY_ERROR_TYPE = {
    "missing": "this is missing; add it",
    **dict.fromkeys(("int_type", "int_parsing", "int_from_float"), _NOT_INTEGER_MESSAGE),
    **dict.fromkeys(("float_type", "float_parsing", "finite_number"), _NOT_NUMBER_MESSAGE),
    **dict.fromkeys(("bool_type", "bool_parsing"), "this is neither true nor false; write one of those"),
    **dict.fromkeys(("string_type", "path_type"), _NOT_STRING_MESSAGE),
    **dict.fromkeys(("tuple_type", "frozen_set_type"), _NOT_LIST_MESSAGE),
    **dict.fromkeys(("dict_type", "model_type"), _NOT_TABLE_MESSAGE),
    **dict.fromkeys(("enum", "literal_error"), _INVALID_CHOICE_MESSAGE),
    **dict.fromkeys(("too_short", "string_too_short"), _EMPTY_VALUE_MESSAGE),
    "greater_than": "this is too small; write more than {gt:g}",
    "greater_than_equal": "this is too small; write {ge:g} or more",
    "less_than_equal": "this is too large; write {le:.0f} or less",
}


def format_validation_errors(error: ValidationError, model: type[BaseModel], prefix: str) -> list[str]:
    """Return one message per error. `prefix` is that of the environment variables that override the file."""
    return [f"{_format_location(item['loc'], prefix)}{_format_error(item, model)}" for item in error.errors()]


def _format_location(location: Sequence[int | str], prefix: str) -> str:
    key = "".join(f"[{part + 1}]" if isinstance(part, int) else f".{part}" for part in location).lstrip(".")
    variable = prefix + "__".join(map(str, location)).upper()
    return key and f"{key}{f' (from {variable})' if variable in os.environ else ''}: "


def _format_error(item: Mapping[str, Any], model: type[BaseModel]) -> str:
    *table, name = [part for part in item["loc"] if isinstance(part, str)] or [""]
    if item["type"] == "extra_forbidden":
        return f"there is no such setting; {_suggest_setting(name, table, model)}"
    if template := _MESSAGES_BY_ERROR_TYPE.get(item["type"]):
        return template.format(name=name, **item.get("ctx", {}))
    return str(item["msg"]).removeprefix("Value error, ")


def _suggest_setting(name: str, table: Sequence[str], model: type[BaseModel]) -> str:
    if table and name in model.model_fields:
        return "move it to the top of the file, above every [table]"
    for part in table:
        annotation: Any = model.model_fields[part].annotation
        model = getattr(annotation, "__args__", [annotation])[0]
    matches = get_close_matches(name.lower(), model.model_fields, 1)
    return f"write {matches[0]} if you meant that" if matches else "remove it"
