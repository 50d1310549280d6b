"""`referrer`: the space and linked space-time models, alone or with the first and second orders."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ctq_spark.core.histories import UNKNOWN
from ctq_spark.predictors import tallies
from ctq_spark.predictors.base import Contexts, Count, Predictor, Request, Scored, Site, Training
from ctq_spark.predictors.higher_order import interpolated, smoothed
from ctq_spark.predictors.reasons import Reason
from ctq_spark.predictors.settings import PredictorSettings
from ctq_spark.predictors.sparse import Transitions, merged, scaled

SMOOTHING = 3.0
# From the least specific to the most.
VIEWS = {"space": ("space",), "linked": ("linked",), "combined": ("space", "first", "second", "linked")}


@dataclass(frozen=True)
class Referrer(Predictor):
    """When combined, each model hands what it leaves over to the next less specific one."""

    use: str
    levels: tuple[Transitions, ...]

    @classmethod
    def counts(cls, settings: PredictorSettings) -> list[Count]:
        half_life = settings.half_life_days
        counts = {
            "space": tallies.referrals(half_life, linked=False),
            "first": tallies.paths(half_life, 1),
            "second": tallies.paths(half_life, 2),
            "linked": tallies.referrals(half_life, linked=True),
        }
        return [counts[view] for view in VIEWS[settings.referrer.use]]

    @classmethod
    def fit(cls, training: Training, tuned: Self | None = None) -> Self:
        base, *specific = (training.counts[count.name] for count in cls.counts(training.settings))
        # The first order has the most clicks behind it, so it leaves little to the referrer alone.
        levels = (smoothed(table, SMOOTHING if place else 0.2) for place, table in enumerate(specific))
        return cls(training.settings.referrer.use, (Transitions.of(base), *levels))

    def score(self, site: Site, contexts: Contexts, request: Request) -> Scored:
        present = contexts.page()
        last_views = np.where(contexts.lengths > 0, contexts.current.view_offsets[1:] - 1, -1)
        referrers = np.append(tallies.came_from(contexts.current), UNKNOWN)[last_views]
        views = {
            "space": (referrers, Reason.FROM_REFERRER, referrers),
            "first": (present, Reason.FOLLOWS, present),
            "second": (tallies.path_keys([present, contexts.page(1)]), Reason.FOLLOWS_PATH, present),
            "linked": (tallies.path_keys([present, referrers]), Reason.FROM_REFERRER, referrers),
        }
        used = [views[view] for view in VIEWS[self.use]]
        weights = interpolated(self.levels, [keys for keys, _, _ in used])
        parts = [
            scaled(level.lookup(*view), weight) for level, view, weight in zip(self.levels, used, weights, strict=True)
        ]
        return merged(parts, request.eligible, request.wanted(contexts))
