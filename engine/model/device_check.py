"""Compares the CPU and the GPU on the synthetic model, for exactness and speed."""

import logging
import multiprocessing
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial

import numpy as np

from shadowpost.common.errors import UnavailableError
from shadowpost.engine.model import devices, self_test, synthetic
from shadowpost.engine.model.batch import build_token_input, pack_slot_mapping
from shadowpost.engine.model.distribution import LogitBias, SamplingParams, SpanQuery
from shadowpost.engine.model.errors import DeviceMismatchError
from shadowpost.engine.model.llama import LlamaModel
from shadowpost.engine.model.tokenizer import TokenVocabulary

CONTEXT_TOKENS = 200  # a prompt and half a message
PROMPT_TOKENS = 160
PROMPT_COUNT = 5
REPEAT_COUNT = 5

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class DeviceCheckResult:
    device: str
    is_exact: bool  # whether it matches the expected digests, at every position and in every batch size
    ms_for_5_rows: float
    ms_for_40_rows: float
    tokens_per_second: float  # in the device's largest step


def fill_contexts(model: LlamaModel) -> None:
    """Fill the prompts that `prepare_step` uses."""
    for start in range(0, PROMPT_COUNT * PROMPT_TOKENS, PROMPT_TOKENS):
        slots = np.arange(start + 1, start + PROMPT_TOKENS + 1, dtype=np.int32)
        model.prefill_cache(slots.tolist(), slots)


def prepare_step(model: LlamaModel, row_count: int) -> Callable[[], object]:
    """Return a function that runs a typical generation step: each row is in mid-message, and gets a span."""
    inputs, message_length = [], CONTEXT_TOKENS - PROMPT_TOKENS
    for row in range(row_count):
        prompt_slots = np.arange(PROMPT_TOKENS) + row % PROMPT_COUNT * PROMPT_TOKENS + 1
        message_slots = np.arange(message_length) + PROMPT_COUNT * PROMPT_TOKENS + row * message_length + 1
        token = (104729 * row + 7) % model.config.vocab_size
        context = pack_slot_mapping(np.append(prompt_slots, message_slots))
        query = SpanQuery(0, 1 << 62, 1 << 63)
        inputs.append(
            build_token_input(token, CONTEXT_TOKENS - 1, context, SamplingParams(256, 962), LogitBias(), query)
        )
    return partial(model.run_step, inputs)


def measure_seconds(function: Callable[[], object]) -> float:
    """Return the median duration of `function`, after one warm-up call."""
    function()
    times = []
    for _ in range(REPEAT_COUNT):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return float(np.median(times))


def compare_devices() -> list[DeviceCheckResult]:
    """Return the CPU's result, and then the GPU's if there is one."""
    weights, tokenizer = synthetic.build_synthetic_model()
    token_classes = TokenVocabulary(tokenizer).token_classes
    results = [_check_model(LlamaModel(weights, devices.create_cpu_backend(), token_classes))]
    try:
        with devices.explain_gpu_errors():
            results.append(_check_model(LlamaModel(weights, devices.create_cuda_backend(), token_classes)))
    except UnavailableError as error:
        log.warning("Only the CPU is checked. %s", error.message)
    return results


def compare_devices_in_subprocess() -> list[DeviceCheckResult]:
    """Run `compare_devices` in a process of its own, so that the GPU's memory is free again afterwards."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        return executor.submit(compare_devices).result()


def _check_model(model: LlamaModel) -> DeviceCheckResult:
    try:
        self_test.run_self_test(model, synthetic.DIGESTS)
        is_exact = self_test.compute_digests(model) == synthetic.DIGESTS
    except DeviceMismatchError as error:
        log.warning("%s", error.message)
        is_exact = False
    fill_contexts(model)
    max_rows = model.backend.max_batch_tokens
    small, large, full = (measure_seconds(prepare_step(model, row_count)) for row_count in (5, 40, max_rows))
    return DeviceCheckResult(model.backend.name, is_exact, 1e3 * small, 1e3 * large, max_rows / full)
