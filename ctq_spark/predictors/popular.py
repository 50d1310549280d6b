"""`popular`: time-decayed popularity, the baseline and the last fallback of every model."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ctq_spark.core.histories import Histories
from ctq_spark.predictors.base import Contexts, Predictor, Request, Scored, Site, Training
from ctq_spark.predictors.sparse import nothing
from ctq_spark.predictors.tallies import counted, decayed


def popularity(
    histories: Histories, site_now: float, n_pages: int, half_life_days: float, since: float = -np.inf
) -> np.ndarray:
    """float64 [pages]: time-decayed views, which add up over blocks. Above zero for every page viewed."""
    known = counted(histories, since)
    weights = decayed(histories.times[known], site_now, half_life_days)
    return np.bincount(histories.pages[known], weights, n_pages).astype(np.float64)


@dataclass(frozen=True)
class Popular(Predictor):
    """It has no candidates of its own, so the fallback fills every list."""

    @classmethod
    def fit(cls, training: Training, tuned: Self | None = None) -> Self:
        return cls()

    def score(self, site: Site, contexts: Contexts, request: Request) -> Scored:
        return nothing(len(contexts))
