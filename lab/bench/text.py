"""Measures the length, topic relevance and fluency of the shadows of 3-of-5 splits."""

from collections.abc import AsyncIterator, Sequence
from statistics import fmean

from lab import quality, round_trip
from lab.bench.measurement import BenchmarkContext, Measurement
from shadowpost import bags
from shadowpost.client.engine_protocol import Engine
from shadowpost.core.keys import Key, get_mnemonic
from shadowpost.core.schemes import Objective

SECRET_COUNT = 26  # of each kind, which gives every shipped bag five shadows


async def _generate_samples(
    engine: Engine, secrets: Sequence[bytes], goal: Objective | None = None
) -> list[quality.TextSample]:
    key = Key.generate()
    return [
        s for i, secret in enumerate(secrets) for s in await quality.generate_samples(engine, i, secret, key, goal=goal)
    ]


async def measure_text_quality(context: BenchmarkContext) -> AsyncIterator[Measurement]:
    engine, samples = context.engine, list[quality.TextSample]()
    kinds = [
        ("a random 16-character password", [round_trip.generate_password() for _ in range(SECRET_COUNT)], 68),
        ("a 12-word BIP-39 phrase", [get_mnemonic().generate().encode() for _ in range(SECRET_COUNT)], 70),
        ("a COCO caption", [line.encode() for line in context.read_lines("gtss/coco_random_100.txt")], 60),
    ]
    for name, secrets, target in kinds:
        if generated := await _generate_samples(engine, secrets):
            yield Measurement(
                f"Words a shadow, {name} ({len(generated)})", fmean(s.word_count for s in generated), maximum=target
            )
            samples += generated[: 5 * SECRET_COUNT]
    on_topic = 100 * quality.TopicClassifier().measure_accuracy(samples)
    yield Measurement(
        f"On topic, among {len(bags.load_shipped_bags())} bags ({len(samples)})", on_topic, "%", minimum=93
    )
    yield Measurement("Perplexity after the prompt", await quality.measure_perplexity(engine, samples), maximum=22)
    yield Measurement(
        "Perplexity with no prompt", await quality.measure_perplexity(engine, samples[::3], prompted=False)
    )
    yield Measurement("Bits a word", await quality.measure_bits_per_word(engine, samples), minimum=4.5)
    yield Measurement("Bag words a shadow", fmean(sample.bag_word_count for sample in samples[: 5 * SECRET_COUNT]))
    for goal in Objective:
        best = await _generate_samples(engine, [round_trip.generate_password() for _ in range(5)], goal)
        yield Measurement(f"Perplexity, `--goal {goal}` ({len(best)})", await quality.measure_perplexity(engine, best))
        yield Measurement(f"Bag words a shadow, `--goal {goal}`", fmean(sample.bag_word_count for sample in best))
