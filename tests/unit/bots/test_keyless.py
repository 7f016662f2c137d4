"""Anybody can forge keyless shadows, so they are collected only on request."""

import pytest

from shadowpost.core.keys import NO_KEY
from shadowpost.core.schemes import Scheme
from tests.support.vault_driver import BAG


async def split_without_key(harness, secret, scheme=Scheme.DURABLE):
    return [
        shadow.messages[0] for shadow in await harness.engine.split_secret(secret, 2, [BAG] * 3, NO_KEY, scheme=scheme)
    ]


@pytest.mark.parametrize("scheme", [Scheme.COMPACT, Scheme.DURABLE])
@pytest.mark.parametrize("real_shadow_count", [0, 1, 2])
async def test_keyless_shadows_in_upload_are_ignored(app, scheme, real_shadow_count):
    await app.ada.send_secret("the real secret")
    texts = await split_without_key(app, b"forged", scheme) + [post.text for post in app.posts[:real_shadow_count]]
    response = await app.bo.upload_file("export.txt", "\n".join(texts).encode())
    assert "left out shadows that have no key" in response and "secrets here" not in response
    assert not app.query("SELECT 1 FROM piles WHERE key_id IS NULL")
    if real_shadow_count == 2:
        assert await app.bo.reveal_secret() == b"the real secret"
    else:
        assert not app.bo.find_button("Reveal")


@pytest.mark.parametrize("scheme", [Scheme.COMPACT, Scheme.DURABLE])
async def test_watcher_ignores_keyless_shadows(app, scheme):
    for channel, text in zip(app.channels, await split_without_key(app, b"forged", scheme), strict=True):
        await app.post_as_user(channel, text)
    assert not app.ada.history and not app.bo.history
    assert not app.query("SELECT 1 FROM piles UNION ALL SELECT 1 FROM sends")


async def test_keyless_recovery_accepts_only_requested_set(app, platform):
    person = app.ada if platform == "telegram" else app.bo
    cards, forged = await split_without_key(app, b"from cards"), await split_without_key(app, b"forged")
    await person.send_text(cards[0])
    await person.press_button("Recover without a key")
    assert "1 of 2 shadows of a secret with no key" in await person.fill_form(cards[0])
    assert "left out" in await person.send_text("\n".join([*forged, cards[1]]))
    assert len(app.query("SELECT 1 FROM piles")) == 1
    assert await person.reveal_secret() == b"from cards"
    assert "Thinking of" not in person.screen_text
