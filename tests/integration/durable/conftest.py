import json
from pathlib import Path

import pytest

VECTORS = json.loads((Path(__file__).parents[2] / "vectors/durable1.json").read_text())


@pytest.fixture(scope="session")
def model_shadows():
    """Three of five shadows by the real model, and their secret."""
    vector = next(vector for vector in VECTORS if vector["name"] == "three of five, in the model's words")
    return vector["texts"], bytes.fromhex(vector["secret"])
