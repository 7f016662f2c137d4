"""The four requests. Each knows its name, its limit, and how to run on an engine."""

from abc import abstractmethod
from typing import Annotated, ClassVar

from pydantic import AfterValidator, Field, StrictBool, StrictInt

from shadowpost.client import schemas
from shadowpost.client.engine_protocol import Engine, ProgressCallback, validate_text
from shadowpost.client.schemas import Base64Bytes, RequestModel, resolve_bag, resolve_key
from shadowpost.common.errors import TooLargeError
from shadowpost.core.schemes import Objective, Scheme, validate_split
from shadowpost.core.suites import DEFAULT_SUITE

MIB = 2**20
MAX_BODY_BYTES = 4 * MIB
MAX_READ_BODY_BYTES = 64 * MIB  # the longest text at four bytes a character, with its keys and bags
MAX_KEYS = 4096
MAX_BAGS = 1024
MAX_SHARES = 16_384


def check_body_size(size: int, limit: int) -> None:
    if size > limit:
        raise TooLargeError(f"The request is larger than {limit // MIB} MiB.", "Send less at a time.")


def _replace_surrogates(text: str) -> str:
    """Replace lone surrogates, which an export can contain but UTF-8 cannot encode. No shadow has one."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


class EngineRequest(RequestModel):
    name: ClassVar[str]
    max_body_bytes: ClassVar[int] = MAX_BODY_BYTES

    suite: str = Field(
        default=DEFAULT_SUITE.id, description="The suite that the caller expects. An engine with another one refuses."
    )

    @classmethod
    def get_path(cls) -> str:
        return f"/v1/{cls.name}"

    @abstractmethod
    async def execute(self, engine: Engine, progress: ProgressCallback) -> RequestModel: ...


class SplitRequest(EngineRequest):
    name = "split"

    secret: Base64Bytes
    k: StrictInt = Field(description="How many shadows give the secret back.")
    bags: list[schemas.BagField] = Field(max_length=MAX_BAGS, description="One for each shadow.")
    key: schemas.KeyField
    scheme: Scheme = Scheme.COMPACT
    goal: Objective | None = Field(default=None, description="What to prefer among several wordings of each message.")
    pad_to: StrictInt = Field(default=0, description="Hides sizes up to this many bytes.")

    async def execute(self, engine: Engine, progress: ProgressCallback) -> schemas.SplitResponse:
        validate_split(self.secret, self.k, len(self.bags), self.pad_to, self.scheme)
        bags = [resolve_bag(bag) for bag in self.bags]
        key = await resolve_key(self.key)
        shadows = await engine.split_secret(
            self.secret, self.k, bags, key, scheme=self.scheme, goal=self.goal, pad_to=self.pad_to, progress=progress
        )
        return schemas.SplitResponse.model_validate({"shadows": shadows})


class RewriteRequest(EngineRequest):
    name = "rewrite"

    shares: list[schemas.ShareSchema] = Field(
        max_length=MAX_SHARES, description="Of one index, as /v1/read returned them."
    )
    bag: schemas.BagField
    key: schemas.KeyField
    scheme: Scheme = Field(default=Scheme.COMPACT, description="As /v1/read returned it.")

    async def execute(self, engine: Engine, progress: ProgressCallback) -> schemas.ShadowSchema:
        shares = [share.to_domain() for share in self.shares]
        shadow = await engine.rewrite_shadow(
            shares, resolve_bag(self.bag), await resolve_key(self.key), scheme=self.scheme
        )
        return schemas.ShadowSchema.model_validate(shadow)


class ScanRequest(EngineRequest):
    name = "read"
    max_body_bytes = MAX_READ_BODY_BYTES

    text: Annotated[str, AfterValidator(_replace_surrogates)]
    keys: list[schemas.KeyField] = Field(max_length=MAX_KEYS)
    bags: list[schemas.BagField] = Field(
        default=[], max_length=MAX_BAGS, description="Custom bags. Shipped ones are always tried."
    )
    repair: StrictBool = Field(default=True, description="Whether to repair and report damaged shadows.")

    async def execute(self, engine: Engine, progress: ProgressCallback) -> schemas.ScanResponse:
        validate_text(self.text)
        keys = [await resolve_key(key) for key in self.keys]
        bags = [resolve_bag(bag) for bag in self.bags]
        scan_result = await engine.scan_text(self.text, keys, bags, repair=self.repair, progress=progress)
        return schemas.ScanResponse.model_validate(scan_result)


class RecoverRequest(EngineRequest):
    name = "recover"

    shares: list[schemas.ShareSchema] = Field(
        max_length=MAX_SHARES, description="Of one set, as /v1/read returned them."
    )

    async def execute(self, engine: Engine, progress: ProgressCallback) -> schemas.RecoverResponse:
        result = await engine.recover_secret([share.to_domain() for share in self.shares], progress=progress)
        return schemas.RecoverResponse.model_validate(result)


REQUEST_TYPES: tuple[type[EngineRequest], ...] = (SplitRequest, RewriteRequest, ScanRequest, RecoverRequest)
