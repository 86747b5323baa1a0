"""Routers in a file of the user's, and their answers "none of these" and weights."""

import json
import shutil
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from benchmark import api
from benchmark.config.layer import Layer
from benchmark.config.resolve import resolve
from benchmark.engine.serving import main_routes, serve
from benchmark.reports.charts import charts
from benchmark.reports.comparisons import comparisons
from benchmark.runs.results import Results
from benchmark.tracks import Grounding, Retrieval
from benchmark.verification import contract
from tests.support.commands import call, refusal, run

ROOT = Path(__file__).parents[2]
SOFT = ROOT / "examples/soft_router.py"


def router_file(answer):
    Path("mine.py").write_text(
        "import torch\nfrom benchmark.routing import NO_TASK, Router\n"
        f"class Mine(Router):\n    def route(self, features):\n        return {answer}\n"
    )
    return "mine.py"


def scores(folder):
    results = Results(folder)
    return [results.outcome(1, *key, "score").tolist() for key in results.queries]


@pytest.mark.parametrize("backbone", ["siglip", "owlvit"])
@pytest.mark.parametrize(
    "answer",
    ["torch.full((len(features),), NO_TASK)", "torch.zeros(len(features), len(self.keys))"],
)
def test_none_of_these_means_the_frozen_model(small, backbone, answer):
    folder = run(small(backbone, router=router_file(answer)))
    frozen = run(small(backbone, "zero_shot"), "frozen")
    assert_close(scores(folder), scores(frozen), atol=1e-5, rtol=0)
    results = Results(folder)
    assert all((results.outcome(1, *key, "route") == -1).all() for key in results.queries)


@given(st.integers(0, 2**16), st.integers(1, 4))
def test_weights_mix_the_embeddings_and_leave_the_rest_to_the_frozen_model(seed, tasks):
    torch.manual_seed(seed)
    embeddings = F.normalize(torch.randn(tasks + 1, 6, 3), dim=2)  # The last are the frozen ones.
    weights = torch.rand(6, tasks) * (torch.rand(6, tasks) > 0.4) / tasks
    with_frozen = torch.cat([weights, 1 - weights.sum(1, keepdim=True)], dim=1)

    def outputs_of(route, rows):
        assert with_frozen[rows, route].all()
        return embeddings[route, rows]

    expected = F.normalize(torch.einsum("qk,kqe->qe", with_frozen, embeddings))
    assert_close(serve(object.__new__(Retrieval), weights, outputs_of), expected, atol=1e-4, rtol=0)
    assert (main_routes(weights) % (tasks + 1)).equal(with_frozen.argmax(1))


def test_weights_merge_boxes_by_weight_over_rank():
    boxes = torch.tensor([[1.0, 2, 3], [4, 0, 0]]).view(2, 1, 3, 1).expand(-1, -1, -1, 5)
    weights = torch.tensor([[0.7, 0.3]])
    merged = serve(object.__new__(Grounding), weights, lambda route, _: boxes[route])
    assert merged[0, :, 0].tolist() == [1, 2, 4]


@pytest.mark.parametrize(
    "answer",
    [
        "torch.full((len(features),), 7)",
        "torch.ones(len(features))",
        "2 * torch.ones(len(features), 1)",
    ],
)
def test_an_impossible_answer_is_refused(small, answer):
    message = refusal("run", **small("siglip", router=router_file(answer)), out="run")
    assert "Mine.route must return" in message


def test_the_example_takes_options_reuses_weights_predicts_and_is_reported(small):
    shutil.copy(SOFT, "soft.py")
    flags = small("siglip", router="soft.py")
    usual = api.run(**flags)
    other = api.run(**flags, **{"router-options.Least-Cosine": 1.5})
    assert other.provenance.weights_from == str(usual.folder.absolute())
    assert other.identity["router_options.least_cosine"] == 1.5
    assert scores(other.folder) != scores(usual.folder)

    query = {"image": next(usual.folder.glob("thumbnails/*")), "text": "a dog"}
    assert "Give it with --router" in refusal("predict", other.folder, **query)
    status, out, _ = call("predict", other.folder, **query, router="soft.py")
    assert (status, json.loads(out)["task"]) == (0, None)
    (comparison,) = comparisons([other])
    (routing,) = [chart for chart in charts(comparison, ("test", "t2i")) if chart.name == "routing"]
    assert routing.figure.axes[0].get_xticklabels()[-1].get_text() == "(frozen model)"

    Path("soft.py").write_text(SOFT.read_text().replace("softmax(1)", "softmax(1) / 2"))
    assert api.run(**flags).folder != usual.folder


def test_options_belong_to_their_router():
    named = {"method": "lpi_p", "router": str(SOFT)}
    assert "Did you mean 'temperature'" in refusal(
        "run", **named, **{"router_options.temperatur": 1}
    )
    assert "cannot be" in refusal("run", **named, **{"router_options.temperature": -1})
    assert "has no effect" in refusal("run", method="l2p", **{"router_options.temperature": 1})
    config = Layer(named | {"router_options": {"temperature": "1"}}, "config", Path())
    assert resolve({}, config).router_options == {"temperature": 1, "least_cosine": 0.5}
    assert resolve({"router": "ridge"}, config).router_options == {}


@pytest.mark.parametrize("kind", ["router", "backbone"])
def test_a_suite_file_cannot_name_code(kind):
    Path("mine.py").write_text("open('ran', 'w').close()")
    content = {"track": "retrieval", "backbone": "siglip", kind: "mine.py"}
    Path("suite.yaml").write_text(json.dumps(content))
    assert f"Unknown {kind}" in refusal("run", method="lpi_p", suite="suite.yaml")
    assert not Path("ran").exists()


def test_a_stored_run_cannot_name_code(small):
    folder = run(small("siglip"))
    Path("mine.py").write_text("open('ran', 'w').close()")
    config = folder / "config.yaml"
    edited = config.read_text().replace("router: kmeans", "router: ../mine.py")
    config.write_text(edited + "per_track: {retrieval: {router: ../mine.py}}")
    assert call("predict", folder, image=next(folder.glob("thumbnails/*")), text="a dog")[0] == 0
    assert not Path("ran").exists()


def test_verify_method_checks_a_router(monkeypatch):
    monkeypatch.setattr(contract, "_LAYERS", 1)
    assert api.verify("s_prompts", router=SOFT) == []
    by_batch = router_file("(features[:, 0] > features[:, 0].mean()).long() % len(self.keys)")
    faults = api.verify("s_prompts", router=by_batch)
    assert {fault.promise for fault in faults} == {"a query is routed alone"}
