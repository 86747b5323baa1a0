"""`verify-method` passes the built-in methods, and names each fault of a broken one."""

import re
from pathlib import Path

import pytest

from benchmark import api
from benchmark.config import catalog
from benchmark.verification import contract
from tests.config.test_outside_methods import SOURCE, TUTORIAL
from tests.support.commands import call
from tests.support.marks import slow_unless

_QUICK = ("zero_shot", "lpi_p", "ewc", "inflora")
_START = "        super().__init__()\n"
_PROMPTS = "    def prompts(self)"
_FAULTS = {
    "it runs through two tasks": [("self.strength * self.text", "self.strenth * self.text")],
    "gradients arrive": [("* self.image,", "* self.image.detach(),")],
    "save and load agree": [
        (_START, f"{_START}        self.shift = torch.randn(setup.widths['text'])\n"),
        ("* self.text}", "* self.text + self.shift}"),
    ],
    "results do not depend on the batch": [
        (
            _PROMPTS,
            "    fused_layers = range(2)\n\n"
            "    def fuse(self, layer, modality, slots, other, scale):\n"
            f"        return slots + slots.mean(0)\n\n{_PROMPTS}",
        )
    ],
    "a seed repeats": [("(1, 0.1,", "(1, __import__('random').random(),")],
    "the backbone stays frozen": [
        (
            "        return RepeatedPrompts",
            "        frame = __import__('sys')._getframe()\n"
            "        while frame := frame.f_back:\n"
            "            if type(runner := frame.f_locals.get('self')).__name__ == 'Runner':\n"
            "                next(runner.track.backbone.model.parameters()).data += 0.01\n"
            "        return RepeatedPrompts",
        )
    ],
}


@pytest.fixture
def _shallow(monkeypatch):
    monkeypatch.setattr(contract, "_LAYERS", 3)


@pytest.mark.usefixtures("_shallow")
@pytest.mark.parametrize("method", slow_unless(_QUICK, catalog.entries("method")))
def test_a_built_in_method_passes(method):
    assert api.verify(method, prompts={"depth": 3}) == []


@pytest.mark.usefixtures("_shallow")
def test_the_tutorials_method_passes():
    status, out, _ = call("verify-method", TUTORIAL, **{"prompts.depth": 3})
    assert status == 0, out
    assert len(out.splitlines()) == 18


@pytest.mark.usefixtures("_shallow")
@pytest.mark.parametrize("promise", _FAULTS)
def test_a_broken_promise_is_named_and_no_other(promise):
    source = SOURCE
    for old, new in _FAULTS[promise]:
        source = source.replace(old, new)
    Path("mine.py").write_text(source)
    status, out, _ = call("verify-method", "mine.py", **{"prompts.depth": 3})
    assert status == 1
    assert [line for line in out.splitlines() if line.startswith("FAIL")] == [
        f"FAIL  {track}: {promise}" for track in ("grounding", "retrieval")
    ], out


@pytest.mark.usefixtures("_shallow")
def test_the_manuals_method_with_a_memory_passes():
    manual = (TUTORIAL.parents[1] / "docs/adding-a-method.md").read_text(encoding="utf-8")
    (source,) = [
        block for block in re.findall("```python(.*?)```", manual, re.S) if "memory" in block
    ]
    Path("anchored.py").write_text(source)
    assert api.verify("anchored.py") == []


@pytest.mark.usefixtures("_shallow")
def test_the_second_tutorial_is_short_is_in_the_manual_and_passes():
    path = TUTORIAL.with_name("distilled_lora.py")
    source = path.read_text(encoding="utf-8")
    assert len(source.splitlines()) <= 40
    assert source in (path.parents[1] / "docs/adding-a-method.md").read_text(encoding="utf-8")
    assert api.verify(path) == []
