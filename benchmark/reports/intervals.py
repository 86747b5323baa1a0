"""95% intervals of differences, resampling both photos and seeds.

Shapes: R runs, Q queries, P photos.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

Values = NDArray[np.float64]

_DRAWS = 4000
_ROUNDING = 1e-9
_MOST_RESAMPLED_PHOTOS = 500  # Beyond this, a resampled sum is as good as normal.


class Interval(NamedTuple):
    estimate: float
    low: float
    high: float
    over_seeds: bool  # False if a single run had to stand for a trained method

    @property
    def sign(self) -> int:
        """Of the difference, or 0 if it could be either."""
        if self.over_seeds and self.low > _ROUNDING:
            return 1
        if self.over_seeds and self.high < -_ROUNDING:
            return -1
        return 0


class Sample(NamedTuple):
    values: Values  # (R, Q)
    varies: bool  # whether another seed would give other values


def interval(
    samples: Sequence[Sample], strata: NDArray[np.intp], weights: Values, photos: NDArray[np.intp]
) -> Interval:
    """For the sum over independent samples of Σ weights[s] · (mean over runs and stratum s).

    Photos are resampled with all their queries. Three seeds are too few to resample directly: that
    covers far less than 95%. So each draw takes the seeds' variance from its chi-squared pivot,
    less the part that is run-by-photo noise, which the photos' resampling already holds.
    """
    rng = np.random.default_rng(0)
    sizes = np.bincount(strata, minlength=len(weights))
    queries = np.arange(len(strata))
    # Sparse maps from queries to their strata's means, and to their photos' share of the error.
    to_means = sparse.csr_array((1 / sizes[strata], (queries, strata)), (len(strata), len(sizes)))
    share = weights[strata] / np.sqrt(sizes * np.maximum(sizes - 1, 1))[strata]
    to_photos = sparse.csr_array((share, (queries, photos)))
    estimate = 0.0
    draws = np.zeros(_DRAWS)
    by_photo = np.zeros(to_photos.shape[1])
    for values, _ in samples:
        runs = len(values)
        means = values @ to_means
        scores = means @ weights
        contributions = (values - means[:, strata]) @ to_photos
        estimate += scores.mean()
        by_photo += contributions.mean(0)
        if runs > 1:
            spread = scores.var(ddof=1) * (runs - 1) / rng.chisquare(runs - 1, _DRAWS)
            from_seeds = np.maximum(spread - contributions.var(0, ddof=1).sum(), 0)
            draws += rng.standard_normal(_DRAWS) * np.sqrt(from_seeds / runs)
    if len(by_photo) > _MOST_RESAMPLED_PHOTOS:
        draws += rng.standard_normal(_DRAWS) * np.linalg.norm(by_photo)
    else:
        draws += by_photo[rng.integers(len(by_photo), size=(_DRAWS, len(by_photo)))].sum(1)
    low, high = estimate - np.quantile(draws, [0.975, 0.025])
    over_seeds = all(len(sample.values) > 1 or not sample.varies for sample in samples)
    return Interval(float(estimate), float(low), float(high), over_seeds)
