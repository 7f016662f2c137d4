import re
from pathlib import Path

import pytest

from shadowpost.bots.platforms.base import Webhook
from shadowpost.config import loader, models, paths
from shadowpost.config.models import ConfigError

BOT_TOML = '[[bots]]\nname = "main"\nplatform = "telegram"\ntoken = "sEcReT"\n'
ROUTE_TOML = '[[routes]]\ncarrier = "main"\nchannel = -100\ntopic = "music"\n'
DOC_PATH = Path(__file__).parents[3] / "docs/reference/configuration.md"


@pytest.fixture
def load_toml(tmp_path):
    def load_toml(text):
        (tmp_path / "s.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return loader.load_config(tmp_path / "s.toml")

    return load_toml


def test_load_config_accepts_bom_and_crlf(load_toml):
    assert load_toml(b"\xef\xbb\xbf" + BOT_TOML.replace("\n", "\r\n").encode()) == load_toml(BOT_TOML)


def test_config_repr_hides_token(load_toml):
    assert "sEcReT" not in repr(load_toml(BOT_TOML))


def test_load_config_resolves_relative_paths_and_environment_values(load_toml, tmp_path, monkeypatch):
    (tmp_path / "token").write_text("from a file\n")
    monkeypatch.setenv("MY_TOKEN", "from the environment")
    monkeypatch.setenv("SHADOWPOST_LIMITS__KEEP_DAYS", "3")
    monkeypatch.setenv("SHADOWPOST_ENGINE__DEVICE", "cpu")
    loaded = load_toml(
        'database = "s.db"\n[limits]\nkeep_days = 1\nengine_jobs = 2\n[engine]\ntoken_file = "e"\n'
        + BOT_TOML.replace('token = "sEcReT"', 'token_file = "token"')
        + BOT_TOML.replace('token = "sEcReT"', 'token_env = "MY_TOKEN"').replace("main", "other")
    )
    assert [bot.read_token() for bot in loaded.bots] == ["from a file", "from the environment"]
    assert (loaded.database, loaded.engine.token_file) == (tmp_path / "s.db", tmp_path / "e")
    assert (loaded.limits.keep_days, loaded.limits.engine_jobs, loaded.engine.device) == (3, 2, "cpu")


def test_read_webhook_parses_url_and_rejects_other_text(load_toml):
    text = BOT_TOML.replace("telegram", "discord") + ROUTE_TOML
    assert load_toml(text + 'webhook = "https://discord.com/api/webhooks/12/a-b_c"').routes[
        0
    ].read_webhook() == Webhook("12", "a-b_c")
    with pytest.raises(ConfigError, match="not a webhook URL"):
        load_toml(text + 'webhook = "sEcReT"').routes[0].read_webhook()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (BOT_TOML.replace('"sEcReT"', "sEcReT"), "line 4"),
        (BOT_TOML.encode("utf-16"), "not UTF-8"),
        (BOT_TOML + 'tokn = "sEcReT"', "bots[1].tokn: there is no such setting; write token if"),
        (BOT_TOML + 'database = "sEcReT"', "bots[1].database: there is no such setting; move it to the top"),
        ("[limits]\nzzz = 1", "limits.zzz: there is no such setting; remove it"),
        (BOT_TOML.replace("[[bots]]", "[bots]"), "bots: this is not a list; write [[bots]]"),
        (BOT_TOML.replace('name = "main"', ""), "bots[1].name: this is missing; add it"),
        (BOT_TOML.replace("main", "two words"), "bots[1].name: this cannot be a name; use"),
        (BOT_TOML + 'token_env = "X"', "bots[1]: it needs one token; give exactly one of"),
        (BOT_TOML.replace('token = "', 'token_env = "1:'), "bots[1].token_env: this is not a variable name; write"),
        (
            BOT_TOML.replace("telegram", "sEcReT"),
            "bots[1].platform: this is not one of the choices; write 'telegram' or",
        ),
        (BOT_TOML + BOT_TOML, "bots: two have the same name; rename"),
        (ROUTE_TOML, "routes[1].carrier: no bot has this name; write"),
        (BOT_TOML + 'roles = ["send"]\n' + ROUTE_TOML, 'routes[1].carrier: bot main does not carry; add "carry"'),
        (BOT_TOML + ROUTE_TOML + 'webhook = "sEcReT"', "routes[1].carrier: only Discord has webhooks; name"),
        (
            BOT_TOML + ROUTE_TOML + ROUTE_TOML.replace("music", "cars"),
            "routes[2].topic: its channel has another topic; give",
        ),
        ('[[people]]\nname = "Ada"', "people[1]: this person has no account; give"),
        ('[[people]]\nname = "Ada"\ntelegram = "@ada"', "people[1].telegram: an id is a number"),
        ('[[people]]\nname = "Ada"\ntelegram = 1\n' * 2, "people: two have the telegram id 1; make"),
        ("[limits]\nreveal_seconds = 900", "limits.reveal_seconds: this is too large; write 840 or less"),
        ("[limits]\nkeep_days = 0", "limits.keep_days: this is too small; write more than 0"),
        ("[limits]\nkeep_days = inf", "limits.keep_days: this is not a number; write"),
        ("limits = 3", "limits: this is not a table; write [limits]"),
        ('[telegram]\napi = "http://api.example"', "telegram.api: tokens would travel unencrypted; use"),
        ('[discord]\napi = "http://127.0.0.1:1"', "discord: tokens would still go to Discord itself; set"),
    ],
)
def test_config_error_names_key_cause_and_fix_but_no_value(load_toml, text, cause):
    with pytest.raises(ConfigError, match=re.escape(cause)) as caught:
        load_toml(text)
    assert "sEcReT" not in caught.value.message


def test_config_error_names_environment_variable(load_toml, monkeypatch):
    monkeypatch.setenv("SHADOWPOST_LIMITS__ENGINE_JOBS", "many")
    with pytest.raises(ConfigError, match=r"engine_jobs \(from SHADOWPOST_LIMITS__ENGINE_JOBS\): this is not a whole"):
        load_toml(BOT_TOML)


def test_config_file_is_optional_unless_required_or_named(tmp_path, monkeypatch):
    monkeypatch.setattr(paths, "get_default_config_path", lambda: tmp_path / "shadowpost.toml")
    monkeypatch.delenv("SHADOWPOST_CONFIG", raising=False)
    assert loader.load_engine_settings().url is None
    for load in (loader.load_config, lambda: loader.load_engine_settings(tmp_path / "typo.toml")):
        with pytest.raises(ConfigError, match="no configuration at"):
            load()


def test_manual_documents_every_setting():
    text = DOC_PATH.read_text()
    tables = [models.Config, models.BotSettings, models.PersonSettings, models.RouteSettings, models.LimitSettings]
    assert not [name for table in tables for name in table.model_fields if not re.search(rf"`\[*{name}\]*`", text)]


def test_manual_examples_load(load_toml):
    examples = re.findall(r"```toml\n(.*?)```", DOC_PATH.read_text(), re.DOTALL)
    assert all(load_toml(example).bots for example in examples)
    assert examples
