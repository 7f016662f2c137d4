"""The commands and settings that the files in deploy/ would run with."""

import re
import shlex
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import yaml

DEPLOY_DIRECTORY = Path(__file__).parents[3] / "deploy"


@dataclass
class ProcessSpec:
    command: list[str]
    environment: dict[str, str]
    health_command: list[str]


def parse_assignments(text):
    return dict(word.split("=", 1) for word in shlex.split(text, comments=True))


def load_compose_services():
    return yaml.safe_load((DEPLOY_DIRECTORY / "compose.yaml").read_text("utf-8"))["services"]


def load_container(name):
    service = load_compose_services()[name]
    lines = (DEPLOY_DIRECTORY / "Dockerfile").read_text("utf-8").replace("\\\n", " ")
    instructions = dict(re.findall(r"^([A-Z]+) (.*)", lines, re.MULTILINE))
    command = service.get("entrypoint", yaml.safe_load(instructions["ENTRYPOINT"])) + service["command"]
    environment = parse_assignments(instructions["ENV"]) | service.get("environment", {})
    return ProcessSpec(command, environment, service["healthcheck"].get("test", [])[1:])


def load_directives(*files):
    values_by_name = defaultdict(list)
    for file in (*files, "systemd/shadowpost-.service.d/10-confined.conf"):
        for name, value in re.findall(r"^(\w+)=(.*)", (DEPLOY_DIRECTORY / file).read_text("utf-8"), re.MULTILINE):
            values_by_name[name].append(value)
    return values_by_name


def load_unit(name, *drop_ins):
    """Return the unit's process, with each credential replaced by the path of its source file."""
    directives = load_directives(f"systemd/shadowpost-{name}.service", *drop_ins)
    credentials = dict(each.split(":") for each in directives["LoadCredential"])
    command, settings = (
        re.sub(r"%d/(\S+)", lambda match: credentials[match[1]], " ".join(directives[directive]))
        for directive in ("ExecStart", "Environment")
    )
    if directives["EnvironmentFile"]:
        settings += "\n" + (DEPLOY_DIRECTORY / "systemd/shadowpost.env").read_text("utf-8")
    return ProcessSpec(shlex.split(command), parse_assignments(settings), [])
