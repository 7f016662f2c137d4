"""The wheel maps bags/, bots/ and engine/ into the one package that it installs."""

import subprocess
import tomllib
from pathlib import Path
from zipfile import ZipFile

import pytest
from hatchling.builders.sdist import SdistBuilder
from hatchling.builders.wheel import WheelBuilder
from packaging.requirements import Requirement

ROOT = Path(__file__).parents[3]
LINKED_PACKAGES = ("bags", "bots", "engine")


@pytest.fixture(scope="module")
def wheel_paths(tmp_path_factory):
    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(tmp_path_factory.mktemp("dist")), versions=["standard"])
    with ZipFile(wheel) as archive:
        return archive.namelist()


@pytest.fixture(scope="module")
def tracked_paths():
    paths = subprocess.check_output(["git", "ls-files", "src", *LINKED_PACKAGES], cwd=ROOT, text=True).splitlines()
    return set(paths) - {f"src/shadowpost/{name}" for name in LINKED_PACKAGES}


def test_wheel_holds_every_tracked_source_file(wheel_paths, tracked_paths):
    expected = {f"shadowpost/{path.removeprefix('src/shadowpost/')}" for path in tracked_paths}
    assert "shadowpost/py.typed" in expected
    assert expected - set(wheel_paths) == set()


def test_wheel_has_only_shadowpost_at_the_top(wheel_paths):
    top_names = {path.split("/")[0] for path in wheel_paths}
    assert {name for name in top_names if not name.endswith(".dist-info")} == {"shadowpost"}


def test_sdist_holds_every_tracked_source_file(tracked_paths):
    assert tracked_paths - {file.relative_path for file in SdistBuilder(str(ROOT)).recurse_included_files()} == set()


def test_chat_libraries_are_only_in_the_bots_extra():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    groups = {"base": project["dependencies"], **project["optional-dependencies"]}
    for library in "discord.py", "python-telegram-bot":
        assert [name for name, lines in groups.items() if library in (Requirement(x).name for x in lines)] == ["bots"]
