"""One suite's loaded model, and the operations that need it."""

from collections.abc import Sequence

from shadowpost import bags as shipped_bags
from shadowpost.bags import Bag
from shadowpost.client.engine_protocol import ProgressCallback
from shadowpost.core.keys import Key
from shadowpost.core.packing import pack_secret
from shadowpost.core.results import Shadow
from shadowpost.core.schemes import Scheme, SplitOptions
from shadowpost.core.shares import Share
from shadowpost.core.suites import SuiteSpec
from shadowpost.engine.codecs import registry
from shadowpost.engine.codecs.coding import WordCoding
from shadowpost.engine.compression import ModelCompressor
from shadowpost.engine.generation.arithmetic_generator import ArithmeticGenerator, OptimizingGenerator
from shadowpost.engine.generation.backtracking_generator import BacktrackingGenerator
from shadowpost.engine.generation.generator import GenerationRequest, MessageGenerator
from shadowpost.engine.model import devices
from shadowpost.engine.model.llama import Backend, LlamaModel
from shadowpost.engine.model.prefix_cache import PrefixCache
from shadowpost.engine.model.sampling_policy import TopicPolicy
from shadowpost.engine.model.scheduler import RequestUsage, Scheduler
from shadowpost.engine.model.self_test import run_self_test
from shadowpost.engine.model.source import ModelSource, get_suite_source
from shadowpost.engine.model.tokenizer import TokenVocabulary
from shadowpost.engine.scanning.candidates import find_candidates
from shadowpost.engine.scanning.scanner import TextScanner


class ModelRuntime:
    """Not thread-safe: use it only on the `EngineThread`."""

    def __init__(self, device: str, suite: SuiteSpec, source: ModelSource | None) -> None:
        self.suite, source = suite, source or get_suite_source(suite)
        weights, tokenizer = source.load()
        self.vocabulary = TokenVocabulary(tokenizer)
        self.shipped_policies = {
            bag.digest: TopicPolicy(suite, self.vocabulary, bag) for bag in shipped_bags.load_shipped_bags()
        }

        def build_model(backend: Backend) -> LlamaModel:
            model = LlamaModel(weights, backend, self.vocabulary.token_classes)
            run_self_test(model, source.digests)
            return model

        model, prefix_cache = devices.build_on_device(build_model, device), None
        if source.prompt_directory and model.backend.name == "cpu":
            prefix_cache = PrefixCache(model, source.prompt_directory, source.digests.short)
            prefix_cache.store_prompts(policy.prompt for policy in self.shipped_policies.values())
        self.scheduler = Scheduler(model, prefix_cache)

    def get_policy(self, bag: Bag) -> TopicPolicy:
        return self.shipped_policies.get(bag.digest) or TopicPolicy(self.suite, self.vocabulary, bag)

    def create_compressor(self, usage: RequestUsage) -> ModelCompressor:
        return ModelCompressor(self.scheduler, self.vocabulary, usage)

    async def split_secret(
        self,
        secret: bytes,
        k: int,
        bags: Sequence[Bag],
        key: Key,
        options: SplitOptions,
        progress: ProgressCallback | None,
    ) -> list[Shadow]:
        request = GenerationRequest(self.scheduler, usage := RequestUsage(), key, options, progress)
        compress = self.create_compressor(usage).compress_text if options.scheme.spec.needs_model else None
        payload = await pack_secret(secret, options.pad_to, compress)
        shadow_shares = registry.split_for_scheme(options.scheme, payload, k, len(bags))
        return await self._generate_shadows(_create_generator(request, may_change_shares=True), shadow_shares, bags)

    async def rewrite_shadow(self, shares: Sequence[Share], bag: Bag, key: Key, scheme: Scheme) -> Shadow:
        registry.validate_rewrite(scheme, shares)
        request = GenerationRequest(self.scheduler, RequestUsage(), key, SplitOptions(scheme), None)
        (shadow,) = await self._generate_shadows(_create_generator(request, may_change_shares=False), [shares], [bag])
        return shadow

    async def create_scanner(self, text: str, keys: Sequence[Key], bags: Sequence[Bag]) -> TextScanner:
        policies = self.shipped_policies | {bag.digest: self.get_policy(bag) for bag in bags}
        return TextScanner(self.scheduler, RequestUsage(), await find_candidates(text, list(policies.values())), keys)

    async def decompress_text(self, value: int, progress: ProgressCallback | None) -> bytes | None:
        return await self.create_compressor(RequestUsage()).decompress_text(value, progress)

    async def _generate_shadows(
        self, generator: MessageGenerator, shadow_shares: Sequence[Sequence[Share]], bags: Sequence[Bag]
    ) -> list[Shadow]:
        pairs = list(zip(shadow_shares, map(self.get_policy, bags), strict=True))
        messages = [(share, policy) for shares, policy in pairs for share in shares]
        texts = iter(await generator.generate_messages(messages))
        return [
            Shadow(shares[0].set_id, shares[0].index, policy.bag.name, tuple(next(texts) for _ in shares))
            for shares, policy in pairs
        ]


def _create_generator(request: GenerationRequest, *, may_change_shares: bool) -> MessageGenerator:
    coding = registry.CODINGS[request.options.scheme]
    if isinstance(coding, WordCoding):
        return BacktrackingGenerator(request, coding)
    if coding.optimizer and may_change_shares:
        return OptimizingGenerator(request, coding.optimizer)
    return ArithmeticGenerator(request)
