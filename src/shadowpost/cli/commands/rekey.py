"""`shadowpost rekey`."""

import asyncio
from pathlib import Path

from shadowpost.admin.rekey import rotate_master_key
from shadowpost.cli.output import print_notice
from shadowpost.config.loader import load_config


def run_rekey(config_path: Path | None) -> None:
    config = load_config(config_path)
    asyncio.run(rotate_master_key(config))
    print_notice(f"{config.master_key_file} holds a new master key, and the circles have new keys.")
    print_notice(
        "If that file is a copy from a secret store, put its new content there: the old key opens only old backups."
    )
    print_notice("Make a new backup now. After a leak there is more to do: see docs/guides/security.md.")
