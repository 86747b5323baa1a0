"""What an earlier manual showed still works. Its stored runs are in `runs/test_stored.py`."""

import pkgutil
import shlex
from pathlib import Path

import pytest

from benchmark.cli.arguments import parse
from benchmark.config import catalog, schema, yaml_files
from benchmark.config.classes import method_class
from benchmark.config.resolve import FIELDS, resolve

ROOT = Path(__file__).parents[1]
SHOWN = yaml_files.read(ROOT / "tests/stored/interface.yaml")


def test_every_python_name_can_be_imported():
    for module, names in SHOWN["names"].items():
        for name in names:
            assert pkgutil.resolve_name(f"{module}:{name}") is not None


def test_every_setting_option_and_built_in_name_is_known():
    assert set(SHOWN["settings"]) <= FIELDS.keys()
    for kind, names in SHOWN["entries"].items():
        assert set(names) <= catalog.entries(kind).keys()
    for method, options in SHOWN["options"].items():
        assert set(options) <= schema.fields(method_class(method).Options).keys()


@pytest.mark.parametrize("command", SHOWN["commands"])
def test_every_command_is_accepted(command, monkeypatch):
    monkeypatch.chdir(ROOT)
    words = shlex.split(command)
    arguments = parse(words)
    assert callable(arguments.command)
    if words[0] == "run" and not arguments.config:
        assert resolve(arguments.flags).method
