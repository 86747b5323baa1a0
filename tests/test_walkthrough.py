"""The manual's walkthrough, command by command, on the pretrained SigLIP."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import formats

ROOT = Path(__file__).parents[1]
MANUAL = (ROOT / "docs/walkthrough.md").read_text(encoding="utf-8")
COMMANDS = re.findall(r"^    (\S.*)", MANUAL, re.MULTILINE)


def test_it_has_at_most_ten_commands():
    assert 0 < len(COMMANDS) <= 10


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_it_ends_with_a_compiled_table_and_a_search(tmp_path):
    shutil.copytree(ROOT / "examples", "examples")
    formats.save_photos(Path("photos"))
    for name, text in re.findall(r"Save this as `(.+?)`.*?```yaml(.*?)```", MANUAL, re.DOTALL):
        Path(name).write_text(text)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path}
    for command in COMMANDS:
        if re.search(r"benchmark (tune|sweep|run|predict)", command):
            command += f" --cache {tmp_path / 'cache'}"
        done = subprocess.run(command, shell=True, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, (command, done.stdout, done.stderr)
    assert Path("tables.pdf").read_bytes().startswith(b"%PDF")
    table = Path("report/tables/table.tex").read_text()
    assert re.search(r"^Distilled & .*\\pm", table, re.MULTILINE)
    assert len(json.loads(done.stdout)["images"]) == 3
