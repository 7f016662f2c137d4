"""`split --cards`: writes one card per holder into a directory."""

import os
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from shadowpost.client.cards import CARD_SUFFIX, Dealing, render_card
from shadowpost.common.errors import InputError, ShadowpostError
from shadowpost.common.files import create_private_file
from shadowpost.core.results import Shadow


@dataclass(frozen=True)
class CardWriter:
    directory: Path
    title: str

    def prepare_directory(self) -> None:
        """Create `directory`, and raise if it is unwritable or has cards. Call this before asking for the secret."""
        try:
            self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            existing = next(self.directory.glob(f"card-*-of-*{CARD_SUFFIX}"), None)
        except OSError as error:
            raise InputError(f"Cannot create the directory {self.directory}: {error.strerror}.") from None
        if existing:  # even one of another n, since the cards of two secrets would look like one set
            raise _build_exists_error(existing)
        if not os.access(self.directory, os.W_OK | os.X_OK):
            raise InputError(f"Cannot write to the directory {self.directory}.", "Name another directory.")

    def save_cards(self, shadows: Sequence[Shadow], keyed: bool) -> list[Path]:
        """Write one card per shadow, and return the paths. On any error, delete the cards already written."""
        saved, n = list[Path](), len(shadows)
        # The command line has no dealing counter, so the set id serves as the dealing number.
        dealing = Dealing(shadows[0].set_id.number, time.time())
        try:
            for shadow in shadows:
                page = render_card(
                    shadow.messages,
                    index=shadow.index,
                    k=shadow.set_id.k,
                    n=n,
                    has_key=keyed,
                    title=self.title,
                    dealing=dealing,
                )
                if not create_private_file(
                    path := self.directory / f"card-{shadow.index}-of-{n}{CARD_SUFFIX}", page.encode()
                ):
                    raise _build_exists_error(path)
                saved.append(path)
        except BaseException as error:
            for path in saved:
                path.unlink()
            if isinstance(error, OSError):
                message = f"Cannot write the cards to {self.directory}: {error.strerror}."
                raise ShadowpostError(message, "No card was kept. Run the command again.") from None
            raise
        return saved


def _build_exists_error(path: Path) -> InputError:
    return InputError(f"{path} exists, and cards are never replaced.", "Name a new directory.")
