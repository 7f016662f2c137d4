"""Release 1's backup must vault opening. If a test fails, fix the code, and never edit the data files.

The backup has a circle, a route on a custom topic, a secret under an earlier circle key, and a ready vault.
"""

import itertools
import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from shadowpost.bots.store.database import MIGRATIONS
from shadowpost.config.loader import load_config
from tests.fakes.engine import FakeEngine
from tests.fakes.platform import FakePost
from tests.support.custom_bag import WORDS
from tests.support.service_harness import ServiceHarness
from tests.support.vault_driver import DAY, SECRET, WAIT_SECONDS, VaultDriver

BACKUP_PATH = Path(__file__).parents[2] / "data" / "release1.backup"
EXTERNAL_STATE_PATH = BACKUP_PATH.with_suffix(".json")  # the posts and cards that existed at the time of the backup
PASSPHRASE = "a frozen installation"
SENT_SECRET = "under the pot"


class FrozenInstallation(ServiceHarness):
    """A harness on the restored configuration. Its users and channel get the ids that the backup has."""

    def __init__(self, directory, engine):
        super().__init__(directory)
        self.engine, self.platforms.id_generator = engine, map(str, itertools.count(1000))
        self.ada, self.bo, self.eve = (
            self.create_user("Ada"),
            self.create_user("Bo", "discord"),
            self.create_user("Eve"),
        )
        self.channel = self.add_channel("bees", "discord", self.bo, description=WORDS)
        self.vault = VaultDriver(self)
        (directory / "tokens").mkdir(exist_ok=True)
        for bot in self.bots:
            (directory / "tokens" / bot["name"]).write_text(bot["token"])

    @property
    def config(self):
        return load_config(self.directory / "shadowpost.toml")


@pytest.fixture
def restored_directory(shadowpost, workdir):
    options = "--passphrase-file", "-", "--config", "new/shadowpost.toml"
    result = shadowpost("restore", str(BACKUP_PATH), *options, stdin=PASSPHRASE)
    assert result.exit_code == 0, result.stderr
    return workdir / "new"


def test_release1_database_migrates_to_current_schema(restored_directory):
    """This also fails if a released migration is edited."""
    schema = "SELECT name, sql FROM sqlite_master ORDER BY name"
    with (
        closing(sqlite3.connect(restored_directory / "shadowpost.db")) as old,
        closing(sqlite3.connect(":memory:")) as new,
    ):
        new.executescript("".join(MIGRATIONS))
        assert old.execute(schema).fetchall() == new.execute(schema).fetchall()


async def test_release1_circle_secret_vault_and_route_still_work(real_engine, restored_directory):
    harness, external_state = (
        FrozenInstallation(restored_directory, real_engine),
        json.loads(EXTERNAL_STATE_PATH.read_text()),
    )
    ada, bo, vault = harness.ada, harness.bo, harness.vault
    harness.platforms.id_generator, harness.now = map(str, itertools.count(9000)), harness.now + DAY
    harness.posts.extend(FakePost(chat=harness.channel, **post) for post in external_state["posts"])
    accounts = harness.query("SELECT account FROM routes WHERE webhook IS NOT NULL")
    harness.platforms.webhooks = {account.removeprefix("webhook "): harness.channel for account in accounts}
    vault.cards = dict(zip(vault.holders, external_state["cards"], strict=True))
    await harness.start()
    try:
        members = await ada.open_circle("Family")
        assert "Bo" in members and "Eve" not in members
        await bo.forward_posts(*harness.posts[1:])  # these need the circle's earlier key and the custom topic
        assert await bo.reveal_secret() == SENT_SECRET.encode()
        assert "Opened by Bo" in await ada.run_command("status")

        assert "Cy" in await vault.read_history(ada)
        await vault.request_and_approve(vault.di)
        assert harness.query("SELECT id FROM requests")[0] > 10**9  # so no button from before the restore names it
        await harness.advance_clock(WAIT_SECONDS)
        assert await vault.di.reveal_secret() == SECRET.encode()

        await ada.run_command("retract")
        await ada.press_button("Retract 1")
        assert "deleted 3 of 3" in await ada.press_button("Yes")

        harness.engine = FakeEngine()
        await harness.restart()
        await ada.open_circle("Family")
        await ada.press_button("Confirm the members")
        await ada.press_button("These members are right")
        await ada.send_secret("after the restore", "Family")
        assert len({post.account for post in harness.posts if "of bees" in post.text}) == 3
        await bo.forward_posts(*harness.posts)
        assert await bo.reveal_secret() == b"after the restore"
    finally:
        await harness.stop()
