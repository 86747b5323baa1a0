import numpy as np
import pytest

from benchmark.reports.intervals import Sample, interval

TRUTH = 8.0


def simulated(rng, seed_spread, photos, shared):
    """Three runs minus a frozen baseline. A photo's three queries rise and fall together."""
    photo_of = np.repeat(np.arange(photos), 3)
    ease = rng.uniform(0.25, 0.65, photos)[photo_of]
    luck = rng.uniform(size=photos)[photo_of]
    gains = (TRUTH + seed_spread * rng.standard_normal((3, 1))) / 100
    redrawn = rng.uniform(size=(3, photos))[:, photo_of] > shared
    own_luck = np.where(redrawn, rng.uniform(size=(3, photos))[:, photo_of], luck)
    values = 100.0 * (own_luck < ease + gains) - 100.0 * (luck < ease)
    return interval([Sample(values, True)], photo_of % 3, np.full(3, 1 / 3), photo_of)


def coverage(trials, *conditions):
    rng = np.random.default_rng(0)
    return np.mean(
        [
            found.low <= TRUTH <= found.high
            for found in (simulated(rng, *conditions) for _ in range(trials))
        ]
    )


@pytest.mark.parametrize(
    "conditions", [(0, 150, 0.7), (2, 150, 0.7), (6, 150, 0.7), (2, 1500, 0.7), (4, 1500, 0.9)]
)
def test_intervals_cover_the_truth_with_three_seeds(conditions):
    assert 0.92 <= coverage(400, *conditions) <= 0.995


def test_queries_of_one_photo_count_once():
    values, zeros = np.random.default_rng(0).normal(size=(1, 200)), np.zeros(1000, int)
    once = interval([Sample(values, False)], zeros[:200], np.ones(1), np.arange(200))
    five_times = interval(
        [Sample(values.repeat(5, 1), False)], zeros, np.ones(1), np.arange(200).repeat(5)
    )
    assert five_times == pytest.approx(once, abs=1e-3)


def test_one_run_of_a_trained_method_decides_nothing():
    found = [
        interval([Sample(np.ones((1, 9)), varies)], np.zeros(9, int), np.ones(1), np.arange(9))
        for varies in (False, True)
    ]
    assert [f.sign for f in found] == [1, 0]
