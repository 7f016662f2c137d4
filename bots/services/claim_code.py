"""The code that makes its redeemer the operator. It is printed while there is no operator, and is never stored."""

from collections.abc import Callable
from dataclasses import dataclass, field

from shadowpost.bots.store import Db, invitations, people


@dataclass
class ClaimCode:
    print_line: Callable[[str], None]
    value: str | None = field(default=None, repr=False)

    async def issue_if_unclaimed(self, db: Db) -> None:
        if not self.value and not await people.get_operator(db):
            self.value = await derive_claim_code(db) or invitations.generate_code()
            self.print_line(f"This installation has no operator. To claim it, send the bot: /join {self.value}")


async def derive_claim_code(db: Db) -> str | None:
    """Derive the code from the master key, so that `init` can show it. Return None once anybody has registered."""
    if await people.has_ever_registered_anybody(db):
        return None
    number, base = int.from_bytes(db.master_key.compute_digest("claim code")), len(invitations.CODE_ALPHABET)
    return "".join(invitations.CODE_ALPHABET[number // base**index % base] for index in range(invitations.CODE_CHARS))
