"""Validates requests and responses against Discord's OpenAPI file. The check is skipped if the file is missing."""

from functools import cache

from jsonschema import Draft202012Validator
from jsonschema.exceptions import best_match
from referencing import Registry
from referencing.jsonschema import DRAFT202012

from tests.support.fake_servers import read_spec


@cache
def load_spec():
    spec = read_spec("discord-openapi.json")
    # The file is a preview and defers to the docs, which have a second kind of reference: the forward.
    spec["components"]["schemas"]["MessageReferenceType"]["oneOf"].append({"const": 1})
    return spec


@cache
def _build_validator(reference):
    registry = Registry().with_resource("spec", DRAFT202012.create_resource(load_spec())).crawl()
    return Draft202012Validator({"$ref": f"spec{reference}/content/application~1json/schema"}, registry=registry)


def _stringify_ids(body):
    """discord.py sends these two ids as numbers. Discord takes either, and the file names only strings."""
    if "recipient_id" in body:
        return body | {"recipient_id": str(body["recipient_id"])}
    if "attachments" in body:
        return body | {"attachments": [item | {"id": str(item["id"])} for item in body["attachments"]]}
    return body


def list_violations(call):
    """Return the schema violations of `call`. The body of a rejected request is not checked."""
    operation = load_spec()["paths"][call.route][call.method.lower()]
    pointer = f"#/paths/{call.route.replace('/', '~1')}/{call.method.lower()}"
    checks = []
    if call.status < 300:
        unknown = set(call.query) - {item["name"] for item in operation.get("parameters", ())}
        if unknown or str(call.status) not in operation["responses"]:
            return [f"{call.method} {call.route}: status {call.status}, unknown parameters {unknown}"]
        if call.body is not None:
            checks.append((f"{pointer}/requestBody", _stringify_ids(call.body)))
        if call.response is not None:
            checks.append((f"{pointer}/responses/{call.status}", call.response))
    elif call.status < 500:
        checks.append((operation["responses"]["429" if call.status == 429 else "4XX"]["$ref"], call.response))
    errors = [best_match(_build_validator(reference).iter_errors(value)) for reference, value in checks]
    return [f"{call.method} {call.route} at {error.json_path}: {error.message[:300]}" for error in errors if error]


def validate_calls(calls):
    violations = [violation for call in calls for violation in list_violations(call)]
    assert not violations, "\n".join(violations)
