"""The compact scheme: arithmetic decoding turns a sealed share into an exact sample of the topic-biased model."""

from collections.abc import Sequence

from shadowpost.bags import Bag
from shadowpost.core.keys import Key
from shadowpost.core.schemes import Scheme
from shadowpost.core.sealing import ShareCipher
from shadowpost.core.suites import SuiteSpec
from shadowpost.engine.codecs.base import Codec, build_seal_context


def create_cipher(suite: SuiteSpec, key: Key, bag: Bag) -> ShareCipher:
    return ShareCipher(key, build_seal_context(suite, Scheme.COMPACT, bag))


def create_codecs(suite: SuiteSpec, keys: Sequence[Key], bag: Bag, height: int) -> list[Codec]:
    return [Codec(Scheme.COMPACT, {i: create_cipher(suite, key, bag) for i, key in enumerate(keys)})]
