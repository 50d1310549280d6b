"""What the counts say about each page on its own, and the forecast of its traffic."""

import numpy as np

from ctq_spark.core.counts import CountTable
from ctq_spark.predictors.blend.counts import HOUR, PAGE_HALF_LIVES, SLOW
from ctq_spark.predictors.blend.features import TRAIT_SCALES, F
from ctq_spark.predictors.blend.network import ABSENT, Lessons, Network, softmax
from ctq_spark.predictors.reasons import Reason

FORECAST_ANSWERS = 4000
RIVALS = 19
PRIOR_VIEWS = 3.0
"""A page's rates are shrunk toward the site's with the weight of this many views."""
QUIET_VIEWS = 30.0
"""Added to the site's total, so that the few views of a quiet hour do not make a trend."""
OUTLOOK_WEIGHTS = (0.1, 0.15, 0.2, 0.35, 0.2)
"""The built-in outlook, from a page's share of the views at each half-life."""
MOST_ALIVE = 1.5


def describe(table: CountTable, pages: int) -> np.ndarray:
    """float32 [pages, traits], in the order of `FEATURES`."""
    sums = np.zeros((pages, table.weights.shape[1]))
    sums[table.pages] = table.weights
    views = sums[:, : len(PAGE_HALF_LIVES)]
    *rates, timed, stay, plain, starts = sums[:, len(PAGE_HALF_LIVES) :].T
    shares = views / (views.sum(axis=0) + QUIET_VIEWS)

    def mean(total: np.ndarray, count: np.ndarray) -> np.ndarray:
        return (total + PRIOR_VIEWS * total.sum() / max(count.sum(), 1e-9)) / (count + PRIOR_VIEWS)

    # A page is dying if it lacks the recent views that its long-run share would have brought.
    expected = views[:, :1] * views[:, 1:4].sum(axis=0) / max(views[:, 0].sum(), 1e-9)
    alive = np.minimum((views[:, 1:4] + 0.5) / (expected + 0.5), 1).prod(axis=1) ** 0.5
    # The one age at which a page's views would have decayed as much as they have.
    age = SLOW / HOUR * np.log2(np.maximum(plain / np.maximum(views[:, 0], 1e-30), 1))
    traits = [
        shares,
        *(mean(rate, views[:, 0]) for rate in rates),
        mean(stay, timed),
        np.log1p(age),
        starts / (starts.sum() + QUIET_VIEWS),
        views[:, 0],
        alive,
        shares @ OUTLOOK_WEIGHTS * alive,
    ]
    return np.column_stack(traits).astype(np.float32)


def _inputs(traits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """What the forecast sees of each page, and the log of its built-in outlook."""
    return np.log1p(traits * TRAIT_SCALES), np.log(traits[:, F.outlook] + np.float32(1e-9))


def forecast_lessons(traits: np.ndarray, answers: np.ndarray) -> Lessons:
    """Pages that were viewed next, each against rivals drawn from the whole site."""
    rng = np.random.default_rng(0)
    inputs, built_in = _inputs(traits)
    viewed = traits[:, F.views] > 0
    chances = np.exp(built_in.astype(np.float64) / 2) * (viewed + 1e-30)
    chances /= chances.sum()
    answers = rng.permutation(answers[(answers >= 0) & viewed[answers]])[:FORECAST_ANSWERS]
    pages = np.column_stack([answers, rng.choice(len(chances), (len(answers), RIVALS), p=chances)])
    offsets = built_in[pages] - np.log(chances[pages]).astype(np.float32)
    return Lessons(inputs[pages], np.zeros((len(pages), 1), np.float32), offsets, np.ones(len(pages), np.float32))


def with_outlook(traits: np.ndarray, forecast: Network | None) -> np.ndarray:
    """The traits with each page's expected share of the coming views, and that share over its share so far."""
    inputs, logits = _inputs(traits)
    if forecast is not None:
        logits += forecast(inputs[None], np.zeros((1, 1), np.float32))[0][0]
    traits = traits.copy()
    traits[:, F.outlook] = softmax(np.where(traits[:, F.views] > 0, logits, ABSENT))
    traits[:, F.alive] = np.minimum(traits[:, F.outlook] / (traits[:, F.views_slow] + 1e-9), MOST_ALIVE)
    return traits


def standings(traits: np.ndarray) -> np.ndarray:
    """int8 [pages]: what can truly be said of a page that is listed for its traffic alone."""
    average = 1 / max(int(np.count_nonzero(traits[:, F.views])), 1)
    slow, days, hours = (traits[:, trait] for trait in (F.views_slow, F.views_days, F.views_hour))
    cases = [(hours > average) & (hours > 2 * slow), np.minimum(slow, days) > average]
    return np.select(cases, [Reason.TRENDING, Reason.POPULAR], Reason.OUTLOOK).astype(np.int8)
