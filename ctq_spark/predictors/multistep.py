"""`multistep`: the last few pages, each through its power of the matrix [11-12]."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ctq_spark.predictors import tallies
from ctq_spark.predictors.base import Contexts, Count, Predictor, Request, Scored, Site, Training
from ctq_spark.predictors.chain import observed
from ctq_spark.predictors.reasons import Reason
from ctq_spark.predictors.settings import PredictorSettings
from ctq_spark.predictors.sparse import Transitions, merged, scaled


@dataclass(frozen=True)
class Multistep(Predictor):
    """The sum or the maximum over `h` of `weights[h] * x[t - h] A^(h + 1)`. A next visit goes on from the last."""

    transitions: Transitions
    weights: np.ndarray
    """float64 [steps], summing to 1; the present page first."""
    maximum: bool
    beam: int

    @classmethod
    def counts(cls, settings: PredictorSettings) -> list[Count]:
        return [tallies.pairs(settings.half_life_days)]

    @classmethod
    def fit(cls, training: Training, tuned: Self | None = None) -> Self:
        settings = training.settings.multistep
        weights = settings.decay ** np.arange(settings.steps)
        transitions = observed(training, training.settings.markov.prior)
        return cls(transitions, weights / weights.sum(), settings.combine == "max", settings.beam)

    def score(self, site: Site, contexts: Contexts, request: Request) -> Scored:
        anywhere, beam = np.ones_like(request.eligible), np.full(len(contexts), self.beam)
        last_visit = Contexts(contexts.past, contexts.past, contexts.membership, contexts.stationary)
        parts = []
        for back, weight in enumerate(self.weights):
            pages = np.where(contexts.lengths > 0, contexts.page(back), last_visit.page(back))
            reached = self.transitions.lookup(pages, Reason.TWO_STEPS if back else Reason.FOLLOWS, pages)
            for _ in range(back):
                reached = self.transitions.advance(reached, anywhere, beam)
            parts.append(scaled(reached, weight))
        return merged(parts, request.eligible, request.wanted(contexts), self.maximum)
