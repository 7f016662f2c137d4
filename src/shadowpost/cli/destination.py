"""Where a key, shadows or a secret are written: standard output, or a new private file."""

import os
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from shadowpost.cli.output import is_regular_file, write_private
from shadowpost.common import files
from shadowpost.common.errors import InputError, ShadowpostError

STANDARD_OUTPUT = Path("-")


@dataclass(frozen=True)
class OutputDestination:
    path: Path | None  # None is standard output

    @classmethod
    def from_option(cls, path: Path | None) -> Self:
        """Return the destination for `path`. Raise now, before any work, if it exists or its parent does not."""
        if path is None or path == STANDARD_OUTPUT:
            return cls(None)
        if os.path.lexists(path):
            raise _build_exists_error(path)
        if not path.parent.is_dir():
            raise InputError(f"There is no directory {path.parent}.", "Create it, or mount the disk that it is on.")
        return cls(path)

    @property
    def is_file(self) -> bool:
        """Whether the output goes to a file, named or by shell redirection."""
        return self.path is not None or is_regular_file(sys.stdout)

    def write(self, data: str | bytes) -> None:
        if self.path is None:
            write_private(data)
            return
        try:
            created = files.create_private_file(self.path, data.encode() if isinstance(data, str) else data)
        except OSError as error:
            raise ShadowpostError(f"Cannot write {self.path}: {error.strerror}.", "Nothing was written.") from None
        if not created:
            raise _build_exists_error(self.path)


def _build_exists_error(path: Path) -> InputError:
    return InputError(f"{path} is already there, and is left as it is.", "Name a new file.")
