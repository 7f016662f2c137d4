"""Validates calls against a scrape of the Bot API's documentation. The check is skipped if the file is missing."""

import json
from functools import cache

from shadowpost.bots.platforms.base import File
from tests.support.fake_servers import read_spec

PRIMITIVE_TYPES = {"String": (str,), "Integer": (int,), "Boolean": (bool,), "Float": (int, float), "InputFile": (File,)}


@cache
def load_spec():
    return read_spec("telegram-api.json")


def list_value_violations(value, types, location):
    """Return the violations for the closest of `types`, or [] if `value` has one of them."""
    return min((_list_type_violations(value, name, location) for name in types), key=len)


def _list_type_violations(value, name, location):
    mismatch = [f"{location} is not of type {name}"]
    if name in PRIMITIVE_TYPES:
        return [] if type(value) in PRIMITIVE_TYPES[name] else mismatch
    if name.startswith("Array of "):
        if not isinstance(value, list):
            return mismatch
        return [
            violation
            for item in value
            for violation in _list_type_violations(item, name.removeprefix("Array of "), f"{location}[]")
        ]
    if name == "RichText" and isinstance(value, dict):  # trying every subtype at each level takes exponential time
        name += value["type"].title().replace("_", "")
    definition = load_spec()["types"][name]
    if "subtypes" in definition:
        return list_value_violations(value, definition["subtypes"], location)
    return _list_field_violations(value, definition, location) if isinstance(value, dict) else mismatch


def _list_field_violations(value, definition, location):
    fields = {field["name"]: field for field in definition.get("fields", [])}
    violations = [f"{location}.{name} is unknown" for name in value.keys() - fields.keys()]
    for name, field in fields.items():
        if name in value:
            violations += list_value_violations(value[name], field["types"], f"{location}.{name}")
        elif field["required"]:
            violations.append(f"{location}.{name} is missing")
    return violations


def list_violations(call):
    method = load_spec()["methods"][call.method]
    string_fields = {field["name"] for field in method.get("fields", []) if "String" in field["types"]}
    params = {
        name: value if name in string_fields else json.loads(value)
        for name, value in call.params.items()
        if f"attach://{name}" not in str(call.params)
    }
    violations = _list_field_violations(params, method, call.method)
    if call.response and call.response["ok"]:
        violations += list_value_violations(call.response["result"], method["returns"], f"{call.method}()")
    elif call.response and "parameters" in call.response:
        violations += list_value_violations(call.response["parameters"], ["ResponseParameters"], f"{call.method}()")
    return violations


def validate_calls(server):
    violations = {violation for call in server.http.calls for violation in list_violations(call)}
    assert not violations, violations
