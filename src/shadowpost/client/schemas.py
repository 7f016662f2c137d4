"""The engine's values as JSON. Each model is built from a domain object's attributes; `to_domain` converts back."""

import asyncio
import base64
from typing import Annotated, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    StrictBool,
    StrictInt,
    WithJsonSchema,
)

from shadowpost import bags
from shadowpost.core import keys, results, shares
from shadowpost.core.schemes import MAX_SECRET_BYTES, Scheme


def _decode_base64(value: object) -> bytes:
    if isinstance(value, bytes):
        return value
    try:
        return base64.b64decode(value, validate=True)  # type: ignore[arg-type]
    except (TypeError, ValueError):
        raise ValueError("expected standard base64") from None


Base64Bytes = Annotated[
    bytes,
    PlainValidator(_decode_base64),
    PlainSerializer(lambda value: base64.b64encode(value).decode()),
    WithJsonSchema({"type": "string", "contentEncoding": "base64"}),
]


class RequestModel(BaseModel):
    """Refuses unknown fields, so that a misspelt `pad_to` is not ignored. Its repr shows no field."""

    # pydantic would keep every short string that it parses, secrets among them, in a cache for the whole process.
    model_config = ConfigDict(extra="forbid", from_attributes=True, hide_input_in_errors=True, cache_strings="keys")

    def __repr_args__(self) -> list[tuple[str, object]]:
        return []


class ResponseModel(RequestModel):
    """Only the engine sends these. Unknown fields are ignored, so that a later release can add some."""

    model_config = ConfigDict(extra="ignore", validate_by_name=True, serialize_by_alias=True)


class StretchedKeySchema(RequestModel):
    """A key as Shadowpost's own client sends it, so that the server skips the key derivation."""

    stretched: Base64Bytes = Field(
        description="The key's 10 bytes, then its root of 32. The server does not verify the root."
    )

    @classmethod
    def from_domain(cls, key: keys.Key) -> Self:
        return cls(stretched=key.to_bytes())


KeyField = Annotated[
    str | StretchedKeySchema | None, Field(description="Its eight words, or null for keyless shadows.")
]


async def resolve_key(key: KeyField) -> keys.Key:
    if key is None:
        return keys.NO_KEY
    if isinstance(key, str):
        return await asyncio.to_thread(keys.Key.parse, key)
    return keys.Key.from_bytes(key.stretched)


class BagSchema(RequestModel):
    """A topic: its words and example posts."""

    name: str
    version: StrictInt
    words: tuple[str, ...]
    posts: tuple[str, ...]


BagField = Annotated[
    str | BagSchema, Field(description="A shipped topic's name, for its newest version, or a whole bag.")
]


def resolve_bag(bag: BagField) -> bags.Bag:
    if isinstance(bag, BagSchema):
        for shipped in bags.load_shipped_bags():  # validated and hashed already, which is most of the cost of a request
            if shipped.name == bag.name and (shipped.version, shipped.words, shipped.posts) == (
                bag.version,
                bag.words,
                bag.posts,
            ):
                return shipped
        return bags.Bag(bag.name, bag.version, bag.words, bag.posts)
    library = bags.BagLibrary()
    try:
        return library.get_bag(bag)
    except bags.BagError:
        # The original message quotes the name, which might be a secret sent by mistake.
        names = ", ".join(topic.name for topic in library.topics)
        raise bags.BagError(f"No shipped topic has that name. The topics are {names}.") from None


class SetIdSchema(RequestModel):
    """What all shares of one secret have in common."""

    number: StrictInt = Field(ge=0, le=0xFFFF)
    k: StrictInt = Field(ge=2, le=shares.MAX_SHADOWS, description="How many shadows give the secret back.")
    dispersed: StrictBool
    body_bytes: StrictInt = Field(ge=1, le=MAX_SECRET_BYTES)
    parts: StrictInt = Field(ge=1, le=MAX_SECRET_BYTES, description="How many messages each shadow has.")
    height: Literal[0, 4, 5] = Field(default=0, description="Of a gtss set's matrix values, in bits.")

    def to_domain(self) -> shares.SetId:
        return shares.SetId(**dict(self))


class ShareSchema(RequestModel):
    """What one message holds. Any k shares of a set are as good as the secret."""

    set_id: SetIdSchema
    index: StrictInt = Field(ge=1, le=shares.MAX_SHADOWS, description="Which shadow, from 1.")
    part: StrictInt = Field(ge=0, description="Which of that shadow's messages, from 0.")
    body: Base64Bytes

    def to_domain(self) -> shares.Share:
        return shares.Share(self.set_id.to_domain(), self.index, self.part, self.body)


class ShadowSchema(ResponseModel):
    """A share written as text: one message, or several for a long secret."""

    set_id: SetIdSchema
    index: int
    topic: str
    messages: tuple[str, ...]

    def to_domain(self) -> results.Shadow:
        return results.Shadow(self.set_id.to_domain(), self.index, self.topic, self.messages)


class SplitResponse(ResponseModel):
    """One shadow for each bag, in the same order."""

    shadows: list[ShadowSchema]

    def to_domain(self) -> list[results.Shadow]:
        return [shadow.to_domain() for shadow in self.shadows]


class DecodedMessageSchema(ResponseModel):
    """One message that opened."""

    share: ShareSchema
    key_index: int = Field(alias="key", description="Which of the request's keys opened it, from 0.")
    topic: str = Field(description="Empty for a durable shadow, which is read without its bag.")
    prefix: str = Field(alias="opening", description="Its first words.")
    is_repaired: bool = Field(alias="repaired", description="Whether it decoded only after repair.")
    scheme: Scheme

    def to_domain(self) -> results.DecodedMessage:
        return results.DecodedMessage(
            self.share.to_domain(), self.key_index, self.topic, self.prefix, self.is_repaired, self.scheme
        )


class DecodeFailureSchema(ResponseModel):
    """Text that looks like a shadow and did not open."""

    prefix: str = Field(alias="opening")
    reason: results.FailureReason = Field(alias="cause")


class ScanResponse(ResponseModel):
    messages: list[DecodedMessageSchema] = Field(alias="found")
    failures: list[DecodeFailureSchema] = Field(alias="unread")

    def to_domain(self) -> results.ScanResult:
        return results.ScanResult(
            tuple(message.to_domain() for message in self.messages),
            tuple(results.DecodeFailure(failure.prefix, failure.reason) for failure in self.failures),
        )


class RecoverResponse(ResponseModel):
    secret: Base64Bytes
    invalid_shares: list[ShareSchema] = Field(alias="bad", description="Shares that do not belong to this secret.")

    def to_domain(self) -> results.RecoveryResult:
        return results.RecoveryResult(self.secret, tuple(share.to_domain() for share in self.invalid_shares))
