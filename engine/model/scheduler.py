"""Continuous batching. Each coroutine feeds its own sequence, and all pending tokens share the next step."""

import asyncio
from collections.abc import AsyncIterator, Generator, Hashable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from shadowpost.engine.model.batch import OutputType, TokenInput, build_token_input, pack_slot_mapping
from shadowpost.engine.model.distribution import LogitBias, SamplingParams, SpanQuery, TokenDistribution, TokenSpan
from shadowpost.engine.model.errors import DeviceMismatchError
from shadowpost.engine.model.llama import LlamaModel, TokenOutput, build_prefill_inputs
from shadowpost.engine.model.prefix_cache import PrefixCache

BULK_TOKEN_THRESHOLD = 2000  # a request with more tokens has a lower priority
BULK_BATCH_DIVISOR = 12  # while smaller requests are pending, bulk ones get a step's tokens divided by this
CACHE_RESERVE_DIVISOR = 4  # bulk requests leave the cache's capacity divided by this free

type ForwardProgram[T] = Generator[list[TokenInput], list[TokenOutput], T]
"""Yields inputs and receives their outputs. The scheduler resumes it directly, which avoids a future for each token."""


class SamplingPolicy(Protocol):
    """A prompt, a logit bias and sampling parameters. Policies with equal `cache_key` share the prompt's slots."""

    @property
    def cache_key(self) -> Hashable: ...
    @property
    def prompt(self) -> Sequence[int]: ...
    @property
    def sampling(self) -> SamplingParams: ...
    @property
    def initial_bias(self) -> LogitBias: ...
    def advance_bias(self, bias: Any, token: int) -> LogitBias:
        """Return the bias for the position after `token`. `bias` is this policy's for the position of `token`."""


@dataclass
class RequestUsage:
    """The expected and actual token counts of one request."""

    expected_tokens: int = 0
    token_count: int = 0

    @property
    def is_bulk(self) -> bool:
        return self.expected_tokens > BULK_TOKEN_THRESHOLD or self.token_count > BULK_TOKEN_THRESHOLD


class _ForwardRequest:
    """A running program, with the inputs that it waits for."""

    __slots__ = ("future", "outputs", "pending", "program", "usage")

    def __init__(self, usage: RequestUsage, program: ForwardProgram[Any]) -> None:
        self.usage, self.program = usage, program
        self.pending: list[TokenInput] = []
        self.outputs: list[TokenOutput] = []
        self.future = asyncio.Future[Any]()

    def resume(self, outputs: Any) -> None:
        """Run the program to its next inputs or its end. `outputs` is None at its start."""
        try:
            self.pending = self.program.send(outputs)
        except StopIteration as stop:
            self.future.set_result(stop.value)
        except Exception as error:
            self.future.set_exception(error)


@dataclass
class _CachedPrompt:
    slots: np.ndarray
    distribution: asyncio.Future[TokenDistribution]
    reference_count: int = 0


class TokenSequence:
    """A text that grows after a prompt. `initial_distribution` is the distribution of its first token."""

    def __init__(
        self,
        scheduler: "Scheduler",
        usage: RequestUsage,
        policy: SamplingPolicy,
        slots: np.ndarray,
        initial: TokenDistribution,
    ) -> None:
        self._scheduler, self._usage, self._policy = scheduler, usage, policy
        self._slots, self.initial_distribution = slots, initial
        self._slot_mapping, self._prompt_length = pack_slot_mapping(slots), len(policy.prompt)
        self._tokens: list[int] = []
        self.biases = [policy.initial_bias]  # for each of those tokens, and for the next
        self.used_slot_count = 0

    def build_input(self, index: int, token: int, request: SpanQuery | OutputType) -> TokenInput:
        """Return the input that puts `token` at `index`. The sequence must already hold the tokens before it."""
        policy, tokens, biases = self._policy, self._tokens, self.biases
        if index == len(tokens) or tokens[index] != token:
            del tokens[index:], biases[index + 1 :]
            tokens.append(token)
            biases.append(policy.advance_bias(biases[index], token))
            self.used_slot_count = max(self.used_slot_count, index + 1)
        position = self._prompt_length + index
        return build_token_input(token, position, self._slot_mapping, policy.sampling, biases[index + 1], request)

    def run_program[T](self, program: ForwardProgram[T]) -> asyncio.Future[T]:
        return self._scheduler.submit_program(self._usage, program)

    async def append_tokens(self, tokens: Sequence[int], start: int) -> list[TokenDistribution]:
        """Return the distribution after each of tokens[start:]. The sequence must already hold tokens[:start]."""
        inputs = [self.build_input(i, tokens[i], OutputType.DISTRIBUTION) for i in range(start, len(tokens))]
        return await self.run_program(_run_inputs(inputs))

    async def find_spans(self, tokens: Sequence[int], start: int = 0) -> list[TokenSpan]:
        """Return the span of each of tokens[start:]. The sequence must already hold tokens[: start - 1]."""
        initial = [] if start else [self.initial_distribution.find_span(SpanQuery(tokens[0]))]
        indices = range(max(start - 1, 0), len(tokens) - 1)
        inputs = [self.build_input(index, tokens[index], SpanQuery(tokens[index + 1])) for index in indices]
        return initial + await self.run_program(_run_inputs(inputs))

    def draw_span(self, tokens: Sequence[int], query: SpanQuery) -> ForwardProgram[TokenSpan]:
        """Answer a stream `query` about the token after `tokens`. The sequence must already hold `tokens[:-1]`."""
        if not tokens:
            return self.initial_distribution.find_span(query)
        span: TokenSpan = (yield [self.build_input(len(tokens) - 1, tokens[-1], query)])[0]
        (_, start, stop, total), (_, offset, width) = span, query
        if not (0 <= start * width < (offset + 1) * total <= stop * width and stop <= total):
            raise DeviceMismatchError("A query for a point in the interval returned a span without that point.")
        return span

    def fork(self, length: int, spare_offset: int) -> "TokenSequence":
        """Return a sequence that shares the first `length` tokens, and then uses the slots from `spare_offset` on."""
        prompt_length = self._prompt_length
        self.used_slot_count = len(self._slots) - prompt_length
        slots = np.concatenate([self._slots[: prompt_length + length], self._slots[prompt_length + spare_offset :]])
        child = TokenSequence(self._scheduler, self._usage, self._policy, slots, self.initial_distribution)
        child._tokens, child.biases = self._tokens[:length], self.biases[: length + 1]
        return child


def _run_inputs(inputs: list[TokenInput]) -> ForwardProgram[list[TokenOutput]]:
    return (yield inputs) if inputs else []


class Scheduler:
    """Steps run on the event loop itself, which must be the engine's own."""

    def __init__(self, model: LlamaModel, prefix_cache: PrefixCache | None = None) -> None:
        self.model, self._prefix_cache = model, prefix_cache
        self.sequence_count = self.step_count = self.token_count = 0
        self._capacity = model.backend.cache_slot_count - 1
        self._free_slots = list(range(self._capacity, 0, -1))
        self._unerased_slots: list[np.ndarray] = []  # freed while other sequences run, and erased before the next step
        self._prompts: dict[Hashable, _CachedPrompt] = {}  # the least recently used first
        self._slots_freed = asyncio.Event()
        self._group_lock = asyncio.Lock()
        self._requests: list[_ForwardRequest] = []
        self._step_task: asyncio.Task[None] | None = None

    @property
    def cache_utilization(self) -> float:
        return 1 - len(self._free_slots) / self._capacity

    @property
    def max_request_sequences(self) -> int:
        return self.model.backend.max_batch_tokens // 2

    def commit_cache(self) -> None:
        """Commit the KV cache's memory now. Otherwise the system commits each page on first use."""
        self.model.erase_slots(np.array(self._free_slots, np.int32))

    @asynccontextmanager
    async def open_sequence(
        self, usage: RequestUsage, policy: SamplingPolicy, max_token_count: int
    ) -> AsyncIterator[TokenSequence]:
        """Open a sequence of up to `max_token_count` tokens. Its slots are allocated at once, to prevent deadlock."""
        while not self._ensure_capacity(usage, policy, max_token_count):
            self._slots_freed.clear()
            await self._slots_freed.wait()
        cached = self._prompts.pop(policy.cache_key, None)
        prompt = self._prompts[policy.cache_key] = cached or self._load_prompt(policy)
        own_slots, sequence = self._allocate_slots(max_token_count), None
        prompt.reference_count += 1
        self.sequence_count += 1
        try:
            initial = await asyncio.shield(prompt.distribution)
            yield (sequence := TokenSequence(self, usage, policy, np.concatenate([prompt.slots, own_slots]), initial))
        finally:
            prompt.reference_count -= 1
            self.sequence_count -= 1
            self._release_slots(own_slots, sequence.used_slot_count if sequence else 0)

    @asynccontextmanager
    async def open_sequences(
        self, usage: RequestUsage, policies: Sequence[SamplingPolicy], max_token_count: int
    ) -> AsyncIterator[list[TokenSequence]]:
        """Open one sequence for each policy. Groups allocate one at a time, since two partial groups could deadlock."""
        async with AsyncExitStack() as stack:
            async with self._group_lock:
                sequences = [
                    await stack.enter_async_context(self.open_sequence(usage, policy, max_token_count))
                    for policy in policies
                ]
            yield sequences

    def submit_program[T](self, usage: RequestUsage, program: ForwardProgram[T]) -> asyncio.Future[T]:
        """Start `program`, and return a future of its result. Cancelling the future stops it."""
        request = _ForwardRequest(usage, program)
        request.resume(None)
        self._requests.append(request)
        if not self._step_task:
            self._step_task = asyncio.create_task(self._run_steps())
        return request.future

    def _ensure_capacity(self, usage: RequestUsage, policy: SamplingPolicy, max_token_count: int) -> bool:
        required = max_token_count + (0 if policy.cache_key in self._prompts else len(policy.prompt))
        if len(self._free_slots) >= required + usage.is_bulk * self._capacity // CACHE_RESERVE_DIVISOR:
            return True
        idle = [
            k
            for k, p in self._prompts.items()
            if not p.reference_count and p.distribution.done() and k != policy.cache_key
        ]
        available = len(self._free_slots) + sum(len(self._prompts[k].slots) for k in idle)
        if available < required + usage.is_bulk * self._capacity // CACHE_RESERVE_DIVISOR:
            return False
        while len(self._free_slots) < required:
            slots = self._prompts.pop(idle.pop(0)).slots
            self._release_slots(slots, len(slots))
        return True

    def _load_prompt(self, policy: SamplingPolicy) -> _CachedPrompt:
        def finish_prompt(initial: asyncio.Future[TokenDistribution]) -> None:
            if initial.exception():
                self._release_slots(self._prompts.pop(policy.cache_key).slots, len(slots))
            self._slots_freed.set()

        self._erase_freed_slots()  # or a later erasure would hit the restored slots
        slots = self._allocate_slots(len(policy.prompt))
        restored_count = self._prefix_cache.restore_prompt(policy.prompt, slots) if self._prefix_cache else 0
        program = self._compute_prompt(policy, pack_slot_mapping(slots), restored_count)
        initial = self.submit_program(RequestUsage(), program)
        initial.add_done_callback(finish_prompt)
        return _CachedPrompt(slots, initial)

    def _compute_prompt(
        self, policy: SamplingPolicy, slot_mapping: bytes, restored_count: int
    ) -> ForwardProgram[TokenDistribution]:
        """Fill the prompt's slots, and return the distribution of the first token after it."""
        *tokens, last_token = policy.prompt
        inputs = build_prefill_inputs(tokens, slot_mapping)[restored_count:]
        sampling, bias = policy.sampling, policy.initial_bias
        inputs.append(build_token_input(last_token, len(tokens), slot_mapping, sampling, bias, OutputType.DISTRIBUTION))
        initial: TokenDistribution = (yield inputs)[-1]
        # A shadow's verification reuses these slots, so it cannot notice an error in them.
        if self.model.backend.needs_verification and not all(map(np.array_equal, initial, (yield inputs)[-1])):
            raise DeviceMismatchError("Two computations of a prompt differ.")
        return initial

    def _allocate_slots(self, count: int) -> np.ndarray:
        slots = np.array(self._free_slots[: -count - 1 : -1], np.int32)
        del self._free_slots[-count:]
        return slots

    def _release_slots(self, slots: np.ndarray, used_count: int) -> None:
        if used_count:
            self._unerased_slots.append(slots[:used_count])  # they reveal the text, which may be the secret
        self._free_slots += slots[::-1].tolist()  # first, so that a failed erasure leaks none; the next step repeats it
        self._slots_freed.set()
        if not (self._step_task and self.sequence_count):
            self._erase_freed_slots()

    def _erase_freed_slots(self) -> None:
        if self._unerased_slots:
            self.model.erase_slots(np.concatenate(self._unerased_slots))
            self._unerased_slots.clear()

    async def _run_steps(self) -> None:
        try:
            while True:
                await asyncio.sleep(0)  # lets the coroutines that the last step resumed submit their next inputs
                self._requests = [request for request in self._requests if not request.future.done()]
                if not self._requests:
                    return
                self._run_step(self._plan_step())
        finally:
            self._step_task = None
            self._erase_freed_slots()

    def _plan_step(self) -> list[tuple[_ForwardRequest, int]]:
        """Return each request's token count in this step. Small requests come first, ordered by pending tokens."""
        limit = self.model.backend.max_batch_tokens
        small, bulk, plan = list[_ForwardRequest](), list[_ForwardRequest](), []
        for request in self._requests:
            (bulk if request.usage.is_bulk else small).append(request)
        small.sort(key=lambda request: len(request.pending))
        bulk_budget = min(
            sum(len(request.pending) for request in bulk), limit // BULK_BATCH_DIVISOR if small else limit
        )
        for requests, budget in (small, limit - bulk_budget), (bulk, bulk_budget):
            for request in requests:
                if count := min(len(request.pending), budget):
                    plan.append((request, count))
                    budget -= count
        return plan

    def _run_step(self, plan: list[tuple[_ForwardRequest, int]]) -> None:
        inputs = list[TokenInput]()
        for request, count in plan:
            inputs += request.pending[:count]
        try:
            self._erase_freed_slots()
            outputs = self.model.run_step(inputs)
        except Exception as error:
            for request, _ in plan:
                request.future.set_exception(error)
            return
        self.step_count += 1
        self.token_count += len(inputs)
        stop = 0
        for request, count in plan:
            request.usage.token_count += count
            stop += count
            if count < len(request.pending):
                request.outputs += outputs[stop - count : stop]
                request.pending = request.pending[count:]
            else:
                earlier_outputs, request.outputs = request.outputs, []
                request.resume(earlier_outputs + outputs[stop - count : stop])
