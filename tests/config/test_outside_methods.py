"""Methods that live outside the package: files, importable names and a notebook's classes."""

import shutil
import subprocess
import sys
from pathlib import Path
from types import ModuleType

import pytest
import yaml

from benchmark import api
from benchmark.config import catalog
from benchmark.config.classes import method_class
from benchmark.config.layer import Layer
from benchmark.config.resolve import resolve
from benchmark.runs.results import Results
from tests.support import parts
from tests.support.commands import call, refusal, results_of, rows, run
from tests.support.marks import slow_unless
from tests.support.parts import BACKBONES, MINIATURE_BACKBONES

TUTORIAL = Path(__file__).parents[2] / "examples" / "fading_prompts.py"
SOURCE = TUTORIAL.read_text(encoding="utf-8")


@pytest.fixture(autouse=True)
def _own_import_path(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.mark.parametrize("backbone", slow_unless(MINIATURE_BACKBONES, BACKBONES))
def test_the_tutorials_method_runs(small, backbone):
    assert len(SOURCE.splitlines()) <= 40
    sizes = {"dataset.train_cap": 2, "dataset.test_cap": 1}
    folder = run(small(backbone, TUTORIAL, **sizes, **{"options.sparsity": "1e-1"}))
    assert rows(folder / "losses.csv")[-1]["loss"] == "sparsity"
    assert float(rows(folder / "losses.csv")[-1]["value"]) == pytest.approx(0.055)
    assert Results(folder).provenance.label == "Fading prompts"


def test_a_file_a_name_and_a_saved_config_give_the_same_results(small):
    Path("my method.py").write_text(SOURCE, encoding="utf-8-sig", newline="\r\n")
    expected = results_of(run(small("siglip", "my method.py")))
    sys.path.append(str(TUTORIAL.parents[1]))
    for name in ("examples.fading_prompts", "examples.fading_prompts:FadingPrompts"):
        assert results_of(run(small("siglip", name), name)) == expected
    assert results_of(run({"config": "run/config.yaml", "device": "cpu"}, "again")) == expected


def test_sweep_and_report_take_a_file_beside_the_sweep_file(small):
    Path("idea").mkdir()
    shutil.copy(TUTORIAL, "idea/lpi_p.py")
    own = {"per_method": {"lpi_p.py": {"options": {"sparsity": 0.5}}}}
    grid = {"grid": {"method": ["lpi_p", "lpi_p.py"]}}
    Path("idea/sweep.yaml").write_text(yaml.safe_dump(small("siglip") | own | grid))
    assert call("sweep", "idea/sweep.yaml", out="runs")[0] == 0
    shutil.rmtree("idea")
    assert call("report", "runs", out="report", baseline="lpi_p.py")[0] == 0
    (table,) = Path("report/tables").glob("*t2i-results.csv")
    assert [row["Method"] for row in rows(table)] == ["LPI-P", "Fading prompts (sparsity 0.5)"]


def test_an_edit_to_the_file_or_to_what_it_imports_is_another_run(small):
    Path("spread_of_mine.py").write_text("SPREAD = 0.02\n")
    source = "from spread_of_mine import SPREAD\n" + SOURCE.replace("0.02", "SPREAD")
    Path("mine.py").write_text(source)
    run(flags := small("siglip", "mine.py"))
    Path("mine.py").write_text(source.replace("0.1,", "0.2,"))
    assert "method source changed" in refusal("run", **flags, out="run")
    Path("mine.py").write_text(source)
    Path("spread_of_mine.py").write_text("SPREAD = 0.5\n")
    assert "method source changed" in refusal("run", **flags, out="run")
    assert call("report", "run", run(flags, "edited"), out="report")[0] == 0
    table = rows(next(Path("report/tables").glob("*-results.csv")))
    assert ["method source" in row["Method"] for row in table] == [True, True]


def test_each_method_file_imports_the_helper_beside_it(small):
    for name, spread in (("v1", 0), ("v2", 1)):
        Path(name).mkdir()
        Path(name, "spread_of_mine.py").write_text(f"SPREAD = {spread}\n")
        lazy = "from spread_of_mine import SPREAD\n        super()"
        Path(name, "idea.py").write_text(SOURCE.replace("0.02", "SPREAD").replace("super()", lazy))
    started = [parts.build(small("siglip", f"v{n}/idea.py")).begin().text.any() for n in (1, 2, 1)]
    assert started == [False, True, False]


def test_a_built_in_method_keeps_its_settings_under_any_name_and_in_a_subclass():
    Path("mine.py").write_text("from methods.maple import Maple\nclass Mine(Maple): pass")
    for name in (str(catalog.find("method", "maple")), "methods.maple:Maple", "mine.py"):
        assert resolve({"method": name}).train.rate == 0.003


def test_a_subclass_keeps_its_parents_rate_among_the_built_in_methods(monkeypatch):
    monkeypatch.setattr("benchmark.config.classes.built_in_lineage", lambda *_: ["joint", "lora"])
    assert resolve({"method": "joint"}).train.rate == resolve({"method": "lora"}).train.rate


def test_a_methods_own_rate_beats_the_backbones_and_yields_to_the_users():
    Path("mine.py").write_text(
        "from methods.lora import Lora\nclass Mine(Lora): defaults = {'train.rate': 0.7}"
    )
    assert resolve({"method": "mine.py"}).train.rate == 0.7
    assert resolve({"method": "mine.py", "train.rate": 0.2}).train.rate == 0.2


def test_a_backbones_rate_for_a_method_beats_that_methods_default_alone():
    Path("tuned.py").write_text(
        "from benchmark.backbones.siglip import Siglip\n"
        "class Tuned(Siglip):\n"
        "    defaults = {'train.rate': 0.5, 'per_method': {'finetune': {'train.rate': 0.25}}}"
    )
    subclass = "from methods.finetune import Finetune\nclass Mine(Finetune): "
    Path("heir.py").write_text(subclass + "pass")
    Path("own.py").write_text(subclass + "defaults = {'train.rate': 0.7}")

    def rate(method):
        return resolve({"method": method, "suite": "coco", "backbone": "tuned.py"}).train.rate

    assert rate("finetune") == rate("heir.py") == 0.25
    assert rate("own.py") == 0.7
    assert rate("diki") == method_class("diki").defaults["train.rate"]


def test_a_projects_own_methods_package_does_not_hide_the_built_in_ones():
    Path("methods").mkdir()
    Path("methods/__init__.py").write_text("raise SystemExit(3)")
    Path("grid.yaml").write_text("grid: {method: lpi_p}")
    command = [sys.executable, "-m", "benchmark", "sweep", "grid.yaml", "--dry-run"]
    assert subprocess.check_output(command, text=True).splitlines() == ["--method lpi_p", "1 runs"]


def test_another_methods_module_that_is_already_imported_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "methods", ModuleType("methods"))
    assert "hides the built-in methods" in refusal("run", method="lpi_p")


def test_a_saved_config_takes_no_other_method(small):
    run(small("siglip", "sequential"))
    assert "only the name" in refusal("run", config="run/config.yaml", method="joint")


def test_an_adapter_that_keeps_training_is_evaluated_as_it_stands(small):
    Path("mine.py").write_text(
        "import torch\nfrom methods.lora import Lora\nclass Mine(Lora):\n    per_task = False\n"
        "    def extra_losses(self, task, features): return {'nothing': torch.zeros(())}"
    )
    results = Results(run(small("owlvit", "mine.py")))
    before, after = (results.outcome(stage, "test", "box", "score") for stage in (0, 1))
    assert abs(after[: len(before)] - before).max() > 1e-3


def test_a_notebooks_class_runs_and_an_edited_cell_is_another_run(small, monkeypatch):
    monkeypatch.setitem(sys.modules, "__main__", notebook := ModuleType("__main__"))
    exec(SOURCE.replace("0.02", "SPREAD") + "SPREAD = 0.02", vars(notebook))
    settings = {name: value for name, value in small("siglip").items() if name != "method"}
    runs = [api.run(notebook.FadingPrompts, **settings, seed=seed) for seed in (0, 1, 0)]
    assert runs[0].folder == runs[2].folder
    assert 0 <= runs[0].summary["test", "t2i"][1]["final"] <= 100
    assert "Fading prompts" in api.report(*runs, out="report").read_text(encoding="utf-8")
    assert [row["n"] for row in rows(next(Path("report/tables").glob("*-results.csv")))] == ["2"]
    notebook.SPREAD = 0.5
    assert api.run(notebook.FadingPrompts, **settings).folder != runs[0].folder


def test_neither_a_run_nor_a_suite_chooses_code_to_load(small):
    shutil.copy(TUTORIAL, "mine.py")
    run(flags := small("owlvit", "mine.py"))
    parts.build(flags).examples()[0].picture.open().save("0.png")
    Path("mine.py").write_text("open('loaded', 'w').close()")
    assert "Give it with --method" in refusal("predict", "run", image="0.png", text="dog")
    assert call("predict", "run", image="0.png", text="dog", method=TUTORIAL)[0] == 0
    Path("suite.yaml").write_text("backbone: owlvit\nmethod: mine.py")
    assert "Unknown method" in refusal("run", suite="suite.yaml")
    assert not Path("loaded").exists()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("import torch\n", "import troch\n", "No module named 'troch' (.*mine.py, line 5)"),
        ("(Method):", "(Method)", "SyntaxError"),
        ("(Method):", ":", "one subclass of Method, not 0"),
        ("def new_expert", "def make_expert", "defines `new_expert`"),
        ("    @dataclass(frozen=True)\n", "", "mark `Options`"),
        ("sparsity: Weight =", "sparsity =", "a type and a default"),
        ("Weight = 0.01", "Weight", "a type and a default"),
        (".view(-1, 1, 1)", "[0]", "prompt has the shape (16, 48)"),
    ],
)
def test_a_mistake_in_the_file_is_named(small, old, new, message):
    Path("mine.py").write_text(SOURCE.replace(old, new))
    error = refusal("run", **small("siglip", "mine.py"))
    assert all(part in error for part in message.split(".*"))


def test_options_are_typed_and_a_subclass_gets_its_own_label(small):
    assert "sparsity cannot be" in refusal("run", method=TUTORIAL, **{"options.sparsity": "-1"})
    assert "no method file" in refusal("run", method="absent.py")
    Path("mine.py").write_text("from methods.lpi_p import LpiP\nclass Mine(LpiP): pass")
    assert parts.build(small("siglip", "mine.py")).method.label == "Mine"
    assert (
        resolve({"method": "mine.py"}, Layer({"options": {"rank": 2}}, "", Path())).options["rank"]
        == 2
    )


def test_a_class_of_a_built_in_module_is_the_class_named():
    assert method_class(resolve({"method": "methods.lpi_p:LpiM"}).method).label == "LPI-M"
    assert "MyOwnLora" in refusal("run", method="methods.lora:MyOwnLora")
    assert "must be a subclass of Method" in refusal("run", method="methods.lora.LowRankUpdates")


@pytest.mark.parametrize("pair", ["1,2", "(1, 2)", "[1, 2]"])
def test_options_keep_their_case_and_may_be_tuples(pair):
    more = (
        "T: float = 1\n        pair: tuple[int, int] = (0, 0)\n        many: tuple[int, ...] = ()"
    )
    Path("mine.py").write_text(SOURCE.replace("sparsity: Weight = 0.01", more))
    flags = {"method": "mine.py", "options.pair": pair, "options.many": pair}
    Path("config.yaml").write_text("options: {T: 3}")
    for settings in (
        resolve(flags | {"options.T": "3"}),
        resolve(flags, Layer.read(Path("config.yaml"))),
    ):
        assert settings.options == {"T": 3, "pair": (1, 2), "many": (1, 2)}
