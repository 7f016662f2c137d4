"""Single-use codes. Only their digests are stored."""

import re
import secrets
from dataclasses import dataclass

from shadowpost.bots.platforms.base import Platform, User
from shadowpost.bots.store.database import Db, SqlValue
from shadowpost.bots.store.expiry import get_warning_time
from shadowpost.bots.store.requests import RequestType

CODE_ALPHABET = "ABCDEFGHJKMNPQRSTVWXYZ23456789"  # excludes characters that are easily confused
CODE_CHARS = 16  # 78 bits
_CODE_PATTERN = re.compile(rf"\b[{CODE_ALPHABET}]{{{CODE_CHARS}}}\b", re.IGNORECASE | re.ASCII)


@dataclass(frozen=True)
class Invitation:
    id: int
    person_id: int
    circle_id: int | None
    vault_id: int | None
    request_type: str | None  # of the succession that it starts, or None for a seat in the pending card set
    seat_id: int | None

    @property
    def is_account_link(self) -> bool:
        """Whether the code links another account to the person who created it."""
        return not self.circle_id and not self.vault_id


def generate_code() -> str:
    return "".join(secrets.choice(CODE_ALPHABET) for _ in range(CODE_CHARS))


def extract_code(text: str) -> str:
    """Return the code in a link, a pasted invitation or a code retyped in any case and spacing, or "" if none.

    The last match is used, because the names that precede the code in an invitation may look like codes.
    """
    compact_text = re.sub(r"[\s-]", "", text)
    codes: list[str] = _CODE_PATTERN.findall(text) or [compact_text if _CODE_PATTERN.fullmatch(compact_text) else ""]
    return codes[-1].upper()


async def create_invitation(
    db: Db, person_id: int, circle_id: int | None, ttl_seconds: float, **vault_columns: SqlValue
) -> str:
    code = generate_code()
    digest = db.master_key.compute_digest("invitation", code.encode())
    timestamps = {"expires": db.now() + ttl_seconds, "warn_at": get_warning_time(db, ttl_seconds)}
    await db.insert_row(
        "invitations", digest=digest, person_id=person_id, circle_id=circle_id, **timestamps, **vault_columns
    )
    return code


async def create_for_succession(db: Db, vault_id: int, inviter_id: int, seat_id: int | None, ttl_seconds: float) -> str:
    """Return a new code that offers the seat `seat_id`, or ownership if that is None."""
    request_type = RequestType.SEAT if seat_id else RequestType.OWNER
    return await create_invitation(
        db, inviter_id, None, ttl_seconds, vault_id=vault_id, aim=request_type, seat_id=seat_id
    )


async def find_invitation(db: Db, code: str) -> Invitation | None:
    sql = """SELECT invitations.id, person_id, circle_id, vault_id, aim, seat_id
             FROM invitations JOIN people ON people.id = person_id
             WHERE digest = :digest AND expires > :now AND (invited OR configured) AND claimant_user_id IS NULL"""
    row = await db.fetch_one(sql, digest=db.master_key.compute_digest("invitation", code.encode()))
    return Invitation(*row) if row else None


async def set_link_claimant(db: Db, invitation_id: int, user: User, ttl_seconds: float) -> None:
    """Record the account that used a link code.

    The code then works for no other account, and awaits approval for `ttl_seconds`.
    """
    claimant = {"claimant_platform": user.platform, "claimant_user_id": user.id, "claimant_name": user.name}
    await db.update_row("invitations", invitation_id, expires=db.now() + ttl_seconds, **claimant)


async def get_link_claimant(db: Db, person_id: int) -> User | None:
    sql = """SELECT claimant_platform, claimant_user_id, claimant_name FROM invitations
             WHERE person_id = :id AND claimant_user_id IS NOT NULL AND expires > :now"""
    row = await db.fetch_one(sql, id=person_id)
    return User(Platform(row[0]), row[1], row[2]) if row else None


async def count_for_circle(db: Db, circle_id: int) -> int:
    return len(await db.fetch_all("SELECT 1 FROM invitations WHERE circle_id = :id AND expires > :now", id=circle_id))


async def count_for_seats(db: Db, vault_id: int) -> int:
    sql = "SELECT 1 FROM invitations WHERE vault_id = :id AND aim IS NULL AND expires > :now"
    return len(await db.fetch_all(sql, id=vault_id))


async def revoke_for_seats(db: Db, vault_id: int) -> None:
    await db.execute("DELETE FROM invitations WHERE vault_id = :id AND aim IS NULL", id=vault_id)


async def revoke_for_vault(db: Db, vault_id: int) -> None:
    await db.execute("DELETE FROM invitations WHERE vault_id = :id", id=vault_id)


async def revoke_for_inviter(db: Db, vault_id: int, inviter_id: int | None) -> None:
    sql = "DELETE FROM invitations WHERE vault_id = :id AND person_id = :person"
    await db.execute(sql, id=vault_id, person=inviter_id)


async def revoke_for_succession(db: Db, vault_id: int, request_type: RequestType, seat_id: int | None) -> None:
    sql = "DELETE FROM invitations WHERE vault_id = :id AND aim = :type AND seat_id IS :seat"
    await db.execute(sql, id=vault_id, type=request_type, seat=seat_id)


async def revoke_invitations(db: Db, person_id: int, circle_id: int | None) -> None:
    sql = "DELETE FROM invitations WHERE person_id = :person AND circle_id IS :circle AND vault_id IS NULL"
    await db.execute(sql, person=person_id, circle=circle_id)


async def delete_invitation(db: Db, invitation_id: int) -> None:
    await db.delete_row("invitations", invitation_id)


async def delete_for_person(db: Db, person_id: int) -> None:
    await db.execute("DELETE FROM invitations WHERE person_id = :id", id=person_id)
