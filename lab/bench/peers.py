"""The two peers, on the same model: subtext-codec with its defaults, and llama.cpp at Q8_0."""

import json
import os
import secrets
import shutil
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download

from shadowpost.core.suites import DEFAULT_SUITE
from shadowpost.engine.model.loader import get_model_config
from shadowpost.engine.model.paths import get_cache_directory

MODEL_CONFIG = get_model_config(DEFAULT_SUITE)
PROMPT = "I made a big pot of chicken soup last night."


def _run_json_command(*command: str) -> Any:
    """Run `command` without our engine's OpenMP setting, and parse its output as JSON."""
    environment = {name: value for name, value in os.environ.items() if name != "GOMP_SPINCOUNT"}
    return json.loads(subprocess.run(command, env=environment, capture_output=True, check=True).stdout)


def measure_subtext(payload_bytes: int, dtype: str | None) -> tuple[float, float]:
    """Return the seconds to write five payloads and to read three. A `dtype` of None means the checkpoint's."""
    write, read = _run_json_command(sys.executable, "-m", __name__, json.dumps([payload_bytes, dtype]))
    return write, read


def _time_subtext(payload_bytes: int, dtype: str | None) -> tuple[float, float]:
    import subtext_codec as peer

    tokenizer, model = peer.load_model_and_tokenizer(DEFAULT_SUITE.repository, "cpu", dtype)
    config = peer.CodecConfig(DEFAULT_SUITE.repository, "cpu", PROMPT, torch_dtype=dtype)
    peer.encode_data_to_text(b"warm", config, model, tokenizer)
    payloads = [secrets.token_bytes(payload_bytes) for _ in range(5)]
    start = time.perf_counter()
    written = [peer.encode_data_to_text(payload, config, model, tokenizer) for payload in payloads]
    middle = time.perf_counter()
    read = [peer.decode_text_to_data(text, key, PROMPT, model, tokenizer, "cpu") for text, key in written[:3]]
    end = time.perf_counter()
    if read != payloads[:3]:
        raise RuntimeError("subtext-codec did not read back what it wrote")
    return middle - start, end - middle


def measure_llama_throughput() -> float | None:
    """Return tokens per second for one stream on all cores, or None if `llama-bench` is not on PATH."""
    if not (program := shutil.which("llama-bench")):
        return None
    (result,) = _run_json_command(
        program, "-m", str(_ensure_gguf()), "-p", "0", "-n", "64", "-t", str(os.cpu_count()), "-o", "json"
    )
    return float(result["avg_ts"])


def _ensure_gguf() -> Path:
    """Return the path of the weights as GGUF, converting once. The tokenizer is unused, and omitted."""
    import gguf
    from safetensors.torch import load_file

    path = get_cache_directory() / "peer-q8_0.gguf"
    if path.exists():
        return path
    writer = gguf.GGUFWriter(partial_path := path.with_suffix(".partial"), "llama")
    writer.add_tokenizer_model("no_vocab")
    writer.add_vocab_size(MODEL_CONFIG.vocab_size)
    writer.add_context_length(8192)
    writer.add_embedding_length(MODEL_CONFIG.hidden_size)
    writer.add_block_count(MODEL_CONFIG.layer_count)
    writer.add_feed_forward_length(MODEL_CONFIG.intermediate_size)
    writer.add_head_count(MODEL_CONFIG.head_count)
    writer.add_head_count_kv(MODEL_CONFIG.kv_head_count)
    writer.add_rope_freq_base(MODEL_CONFIG.rope_theta)
    writer.add_layer_norm_rms_eps(1e-5)
    names, q8 = (
        gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, MODEL_CONFIG.layer_count),
        gguf.GGMLQuantizationType.Q8_0,
    )
    for tensor_name, tensor in load_file(
        hf_hub_download(DEFAULT_SUITE.repository, "model.safetensors", revision=DEFAULT_SUITE.revision)
    ).items():
        name, values = str(names.get_name(tensor_name, [".weight"])), np.asarray(tensor.float())
        if values.ndim == 1:
            writer.add_tensor(name, values)
        else:
            writer.add_tensor(name, gguf.quantize(values, q8), raw_dtype=q8)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return partial_path.rename(path)


if __name__ == "__main__":
    print(json.dumps(_time_subtext(*json.loads(sys.argv[1]))))
