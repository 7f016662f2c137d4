"""Puts a valid key, topic and shares into every second valid request, since random values are never valid."""

import base64
from itertools import count
from typing import Any

import schemathesis

from shadowpost.core.keys import NO_KEY

_call_counter = count()


def before_call(context: Any, case: Any, kwargs: Any) -> None:
    body = case.body
    if not (isinstance(body, dict) and case.meta and case.meta.generation.mode.is_positive and next(_call_counter) % 2):
        return
    body.pop("suite", None)
    valid_values = {"key": NO_KEY.words, "keys": [None], "bag": "cooking"}
    body |= {name: value for name, value in valid_values.items() if name in body}
    if "k" in body:
        k = 2 + int(body["k"]) % 4
        secret = base64.b64encode(b"s" + body["secret"].encode(errors="replace")).decode()
        body |= {"k": k, "bags": ["cooking"] * (k + len(body["bags"])), "secret": secret}
    if body.get("shares"):
        first = body["shares"][0]
        set_id = first["set_id"]
        size, parts = 16 + 2 * (int(set_id["body_bytes"]) % 16), 1 + int(set_id["parts"]) % 2
        set_id |= {"body_bytes": size, "parts": parts}
        indices = [first["index"]] if "bag" in body else range(1, int(set_id["k"]) + 1)
        data = base64.b64encode(first["body"].encode(errors="replace").ljust(size)[:size]).decode()
        body["shares"] = [first | {"index": i, "part": part, "body": data} for i in indices for part in range(parts)]


schemathesis.hook(before_call)
