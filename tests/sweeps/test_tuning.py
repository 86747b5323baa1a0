from collections import Counter
from pathlib import Path

import pytest
import yaml
from hypothesis import assume, given
from hypothesis import strategies as st

from benchmark.config import catalog
from benchmark.runs.results import Results
from benchmark.sweeps import search, tuning
from benchmark.sweeps.attempt import Attempt, Failure
from tests.support.commands import call, refusal, rows, run

QUICK = {"suite": "tiny", "out": "tuned"}


def planned(*words, **flags):
    status, out, err = call("tune", *words, "--dry-run", **QUICK | flags)
    assert status == 0, err
    return out.splitlines()[:-1]


@pytest.fixture
def scored(monkeypatch):
    """Tune with a function of the settings in place of each run. Returns the table and config."""

    def tune(score_of, *words, **flags):
        scores = {}

        def execute(jobs, out, slurm):
            scores.update({out.absolute() / job.name: score_of(job.settings) for job in jobs})
            folders = [out.absolute() / job.name for job in jobs]
            return [scores[f] if isinstance(scores[f], Failure) else f for f in folders]

        monkeypatch.setattr(tuning, "execute", execute)
        monkeypatch.setattr(tuning, "_score", scores.get)
        status, _, err = call("tune", *words, **QUICK | {"method": "lora"} | flags)
        best = Path("tuned/best.yaml")
        assert best.exists() == (status == 0), err
        return rows(Path("tuned/trials.csv")), best.exists() and yaml.safe_load(best.read_text())

    return tune


def test_tuning_reads_no_test_data_resumes_and_its_choice_runs_on_the_test_split(
    small, monkeypatch
):
    def in_this_process(jobs, out, slurm):
        return [Attempt()(job.settings, out.absolute()) for job in jobs]

    monkeypatch.setattr(tuning, "execute", in_this_process)
    flags = small("siglip", "lora", out="tuned", trials=2)
    assert call("tune", **flags)[0] == 0
    trials = rows(Path("tuned/trials.csv"))
    for trial in trials:
        summary = rows(Path("tuned", trial["run"], "summary.csv"))
        assert {row["split"] for row in summary} == {"val"}
        finals = [float(row["final"]) for row in summary if row["k"] == "1"]
        assert float(trial["score"]) == pytest.approx(sum(finals) / 2)
    assert call("tune", **flags)[2].count("already finished") == len(trials) == 3

    identity = Results(run({"config": "tuned/best.yaml"})).provenance.identity
    best = max(trials, key=lambda trial: float(trial["score"]))
    tuned = Results(Path("tuned", best["run"])).provenance.identity
    assert {name for name in identity | tuned if identity.get(name) != tuned.get(name)} == {
        "dataset.holdout",
        *(f"digest.{split} data" for split in ("train", "val", "test")),
    }


@pytest.mark.parametrize("method", sorted(catalog.entries("method").keys() - {"zero_shot"}))
def test_every_method_gets_five_trials_whatever_is_searched(method):
    assert len(set(planned(method=method))) == 5
    assert (
        len(set(planned("--search", "batch_size=2,4", "train.warmup_steps=0,2,5", method=method)))
        == 5
    )


def test_the_method_the_config_and_the_flags_each_list_values():
    Path("mine.py").write_text(
        "from methods.lora import Lora\nclass Mine(Lora): search = {'options.rank': [2, 4]}"
    )
    Path("config.yaml").write_text("method: mine.py\nsearch: {train: {weight_decay: [0, 1e-1]}}")
    assert planned("--search", "batch_size=8,4", config="config.yaml")[0] == (
        "--train.rate 0.001 --options.rank 4 --train.weight_decay 0.0 --batch_size 4"
    )
    assert "rank" not in planned(method="mine.py", **{"options.rank": 8})[0]


@pytest.mark.parametrize(
    ("peak", "trials", "chosen"), [(0.003, 5, 0.003), (1, 6, 0.03), (1e-9, 6, 3e-5)]
)
def test_a_winner_at_the_edge_earns_one_more_step(scored, peak, trials, chosen):
    table, best = scored(lambda s: 1 / max(s.train.rate / peak, peak / s.train.rate))
    assert len(table) == trials
    assert best["train"] == {"rate": chosen}
    assert chosen in [float(row["train.rate"]) for row in table]


def test_no_step_leaves_a_settings_range(scored):
    words = ("--search", "train.rate=0.1", "train.weight_decay=0,0.5,1")
    table, best = scored(lambda s: 9 - s.train.weight_decay, *words, trials=3)
    assert (len(table), best["train"]["weight_decay"]) == (3, 0)


@pytest.mark.parametrize("kind", ["diverged", "crashed"])
def test_divergence_is_a_result_and_a_crash_is_not(scored, monkeypatch, kind):
    table, best = scored(lambda s: Failure(kind, "") if s.train.rate > 0.005 else s.train.rate)
    assert Counter(row["status"] for row in table) == {"finished": 4, kind: 1}
    assert (best and best["train"]["rate"]) == (0.003 if kind == "diverged" else False)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--method zero_shot", "nothing to tune"),
        ("--method lora --search epochs=1,2", "the same epochs"),
        ("--method lora --search options.rnak=1,2", "Did you mean 'rank'?"),
        ("--method lora --search options.rank=0,2", "rank cannot be '0'"),
        ("--method lora --search options.rank", "NAME=VALUE,VALUE"),
        ("--method lora --search train.rate=0.1,0.2", "--trials 2"),
    ],
)
def test_a_bad_search_is_refused(words, message):
    assert message in refusal("tune", *words.split(), **QUICK)


def test_a_users_own_file_is_not_overwritten():
    Path("tuned").mkdir()
    Path("tuned/best.yaml").write_text("seed: 1")
    assert "not written by `tune`" in refusal("tune", method="lora", **QUICK)
    assert Path("tuned/best.yaml").read_text() == "seed: 1"


@given(st.lists(st.integers(1, 4), max_size=3), st.integers(1, 12))
def test_the_points_are_distinct_and_cover_every_value_that_fits(sizes, trials):
    axes = {f"a{n}": search.listed_axis(range(size), 0) for n, size in enumerate(sizes)}
    axes["rate"] = search.rate_axis(0.01, trials, axes)
    points = search.choose_points(axes, trials)
    assert len({tuple(point.values()) for point in points}) == trials
    assert points[0] == dict.fromkeys(axes, 0) | {"rate": 0.01}
    assume(trials >= 4)
    for name, axis in axes.items():
        assert {point[name] for point in points} == set(axis.values)


@pytest.mark.parametrize(
    ("values", "beyond"),
    [
        ([2, 4, 6], {2: 0, 6: 8}),
        ([4, 8], {4: 2, 8: 16}),
        ([0.1, 1.0], {0.1: 0.01, 1: 10}),
        ("ab", {}),
    ],
)
def test_a_listed_range_continues_in_its_own_steps(values, beyond):
    assert search.listed_axis(values, None).beyond == beyond
