"""`markov`: the first-order chain, by maximum likelihood [5] or with a Dirichlet prior [7]."""

from dataclasses import dataclass
from typing import Self

from ctq_spark.predictors import tallies
from ctq_spark.predictors.base import Contexts, Count, Predictor, Request, Scored, Site, Training
from ctq_spark.predictors.chain import Chain, observed
from ctq_spark.predictors.settings import PredictorSettings


@dataclass(frozen=True)
class Markov(Predictor):
    """`p(j | i) = (clicks(i, j) + prior * popularity(j)) / (clicks(i) + prior)`. A visit begins as visits have."""

    chain: Chain

    @classmethod
    def counts(cls, settings: PredictorSettings) -> list[Count]:
        return [tallies.pairs(settings.half_life_days)]

    @classmethod
    def fit(cls, training: Training, tuned: Self | None = None) -> Self:
        return cls(Chain(observed(training, training.settings.markov.prior), training.site.popularity))

    def score(self, site: Site, contexts: Contexts, request: Request) -> Scored:
        return self.chain.score(contexts, request)
