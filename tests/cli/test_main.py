"""What the program says to a mistake, and to a call for help."""

import pkgutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import yaml

from benchmark import __version__
from benchmark.cli.main import main
from tests.support.commands import refusal

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("run", "Choose a --method"),
        ("run --method lpi", "Did you mean 'lpi_"),
        ("run --method lpi_p --train.rat 1", "Did you mean 'train.rate'?"),
        ("run --method zero_shot --options.rank 2", "Unknown option of this method"),
        ("run --method lpi_p --options.rank", "--NAME VALUE"),
        ("run --method lpi_p --suite coco", "needs --data"),
        ("run --method lpi_p --data .", "is generated"),
        ("run --method lpi_p --device cuda:99", "no device"),
        ("run --config nowhere.yaml", "nowhere.yaml: No such file"),
    ],
)
def test_a_mistake_ends_with_one_message(words, message):
    assert message in refusal(*words.split())


@pytest.mark.parametrize(
    ("words", "shown"),
    [
        ("list", "refcoco+"),
        ("--version", __version__),
        ("--help", "verify-method"),
        ("run --help", "--train.rate"),
        ("tune --help", "--trials"),
    ],
)
def test_list_and_help_do_not_import_torch(words, shown):
    command = [sys.executable, "-X", "importtime", "-m", "benchmark", *words.split()]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert shown in done.stdout
    assert "benchmark.cli.main" in imported
    assert "torch" not in imported


def test_the_console_script_is_the_same_program():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    assert pkgutil.resolve_name(project["scripts"]["lpi-benchmark"]) is main


def test_the_citation_names_this_version():
    assert yaml.safe_load((ROOT / "CITATION.cff").read_bytes())["version"] == __version__
