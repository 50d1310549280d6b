"""`continuous-time`: the chain with a leaving rate for each page [24-28], which also says when."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import gammaln, xlogy

from ctq_spark.core.counts import CountTable
from ctq_spark.core.ragged import offsets_of, owners
from ctq_spark.predictors import tallies
from ctq_spark.predictors.base import Count, Training
from ctq_spark.predictors.markov import Markov
from ctq_spark.predictors.settings import PredictorSettings

PRIOR_VIEWS = 2.0
# Logs are stamped in whole seconds, and the work of `position` grows with the highest rate.
SHORTEST_WAIT = 1.0
WAIT_WITHOUT_DWELL = 30.0


def survival_waits(dwell: CountTable) -> np.ndarray:
    """float64 [rows]: one over the mean of `-log(1 - share gone by t) / t` [27-28], taken at the bins' edges.

    The last bin of a row says nothing, since everyone has gone by its edge. A row with no other gets its mean dwell.
    """
    rows = owners(dwell.offsets)
    order = np.lexsort((dwell.pages, rows))
    views = dwell.weights[order, 0].astype(np.int64)
    passed = offsets_of(views)
    gone = (passed[1:] - passed[dwell.offsets[rows]]) / np.diff(passed[dwell.offsets])[rows]
    inner = gone < 1
    rates = -np.log1p(-gone[inner]) / tallies.DWELL_EDGES[dwell.pages[order][inner]]
    weight, total = (np.bincount(rows[inner], views[inner] * value, len(dwell.keys)) for value in (1, rates))
    means = (dwell.totals[:, 1] / dwell.totals[:, 0]).astype(np.float64)
    return np.divide(weight, total, out=means, where=total > 0)


@dataclass(frozen=True)
class ContinuousTime(Markov):
    """The rate matrix is `R = (A - I) / waits`, row by row. The next page is that of the chain `A`."""

    waits: np.ndarray
    """float64 [pages]: the mean of the exponential wait for the next click, in seconds, shrunk toward the site's."""
    continuing: float
    """The share of views that another follows."""

    @classmethod
    def counts(cls, settings: PredictorSettings) -> list[Count]:
        return [*super().counts(settings), tallies.DWELL]

    @classmethod
    def fit(cls, training: Training, tuned: Self | None = None) -> Self:
        clicks, dwell = (training.counts[count.name] for count in cls.counts(training.settings))
        views, seconds = dwell.totals[:, :2].astype(np.float64).T
        if training.settings.continuous_time.rates == "survival":
            seconds = views * survival_waits(dwell)
        typical = seconds.sum() / views.sum() if len(views) else WAIT_WITHOUT_DWELL
        waits = np.full(len(training.site.vocabulary), typical)
        waits[dwell.keys] = (seconds + PRIOR_VIEWS * typical) / (views + PRIOR_VIEWS)
        continuing = clicks.totals[clicks.keys >= 0, 1].sum() / max(clicks.totals[:, 1].sum(), 1)
        return cls(Markov.fit(training).chain, np.maximum(waits, SHORTEST_WAIT), min(float(continuing), 0.99))

    def wait(self, page: int) -> float:
        """The mean wait on a page; on an unknown one, that of an average view."""
        return float(self.waits[page] if page >= 0 else self.waits @ self.chain.prior)

    def position(self, page: int, seconds: float) -> np.ndarray:
        """float64 [pages]: `x exp(R t)`, by uniformisation: a Poisson number of steps of `I + R * shortest wait`.

        A visitor on an unknown page may still be there, and then the result sums to less than 1.
        """
        shortest = self.waits.min()
        leaving, expected = shortest / self.waits, seconds / shortest
        steps = np.arange(int(expected + 8 * expected**0.5) + 12)
        state, result = np.zeros((2, len(self.waits)))
        outside, entering = 0.0, shortest / self.wait(page)
        if page >= 0:
            state[page] = 1
        else:
            outside = 1.0
        entry = self.chain.row(page)
        for chance in np.exp(xlogy(steps, expected) - expected - gammaln(steps + 1)):
            result += chance * state
            state = state * (1 - leaving) + self.chain.step(state * leaving) + outside * entering * entry
            outside *= 1 - entering
        return result

    @cached_property
    def attention(self) -> np.ndarray:
        """float64 [pages]: the long-run share of time on each page, when a new session follows each that ends."""
        time = self.chain.stationary(self.chain.row(tallies.START), self.continuing) * self.waits
        return time / time.sum()
