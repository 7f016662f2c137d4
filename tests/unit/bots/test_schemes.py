"""The configured scheme. The fake engine starts each scheme's messages with a different word."""

import pytest

from shadowpost.config.loader import load_config
from shadowpost.config.models import ConfigError
from shadowpost.core.schemes import Scheme
from tests.fakes.engine import FIRST_WORD_BY_SCHEME


async def test_draft_and_rewrite_use_configured_scheme(app):
    app.service.context.drafts.default_scheme = Scheme.PD_HC
    assert "up to 256 bytes" in await app.ada.create_draft("x" * 257)
    await app.ada.create_draft("meet at noon")
    await app.ada.press_button("Rewrite")
    await app.ada.press_button("Post")
    assert {post.text.split()[0] for post in app.posts} == {FIRST_WORD_BY_SCHEME[Scheme.PD_HC]}
    await app.bo.forward_posts(*app.posts[:3])
    assert await app.bo.reveal_secret() == b"meet at noon"


def test_load_config_rejects_durable_scheme(tmp_path):
    (path := tmp_path / "shadowpost.toml").write_text('scheme = "gtss"')
    assert load_config(path).scheme is Scheme.GTSS
    path.write_text('scheme = "durable"')
    with pytest.raises(ConfigError, match="compact, gtss, pd-hc, pd-ac"):
        load_config(path)
