"""`blend`: counts propose candidates, and a network that each run fits on held-out clicks orders them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np

from ctq_spark.core.ragged import offsets_of
from ctq_spark.predictors.base import Contexts, Count, Predictor, Questions, Request, Scored, Site, Training
from ctq_spark.predictors.blend.counts import blend_counts
from ctq_spark.predictors.blend.evidence import Evidence, prepared
from ctq_spark.predictors.blend.features import Layout
from ctq_spark.predictors.blend.folds import Fold, earlier_folds
from ctq_spark.predictors.blend.lessons import lessons_of
from ctq_spark.predictors.blend.names import Names
from ctq_spark.predictors.blend.network import Network, Shape, fit_network, softmax
from ctq_spark.predictors.blend.pages import forecast_lessons, standings

if TYPE_CHECKING:
    from ctq_spark.predictors.settings import PredictorSettings

FORECAST = Shape(16, 8, 500)
SHAPES = (Shape(48, 16, 2500), Shape(24, 8, 1000))


@dataclass(frozen=True)
class Blend(Predictor):
    evidence: Evidence
    layouts: tuple[Layout, ...]
    forecast: Network | None
    networks: tuple[Network | None, ...]

    @classmethod
    def counts(cls, settings: "PredictorSettings") -> list[Count]:
        return blend_counts(settings.blend)

    @classmethod
    def fit(cls, training: Training, tuned: Self | None = None) -> Self:
        settings = training.settings.blend
        evidence = Evidence.of(training.counts, Names.of(training.site.vocabulary), settings)
        if tuned is None:
            layouts = Layout.of("click", settings, 100), Layout.of("visit", settings, 50)
            return cls(evidence.looking_ahead(None), layouts, None, (None, None))
        return replace(tuned, evidence=evidence.looking_ahead(tuned.forecast))

    def tune(self, training: Training, questions: Questions) -> Self:
        settings, names = training.settings.blend, self.evidence.names
        if not settings.questions:
            return self
        folds = [Fold(training.site, Evidence.of(training.counts, names, settings), questions)]
        folds += earlier_folds(training, names, settings.questions * 3 // 4)
        forecast = fit_network([forecast_lessons(f.evidence.traits, f.questions.pages) for f in folds], FORECAST)
        folds = [fold._replace(evidence=fold.evidence.looking_ahead(forecast)) for fold in folds]
        networks = []
        for kind, (layout, shape) in enumerate(zip(self.layouts, SHAPES, strict=True)):
            parts = []
            for site, evidence, asked in folds:
                rows = np.flatnonzero((asked.contexts.lengths == 0) == kind)
                parts += lessons_of(evidence, site, asked, rows[:: len(rows) // 15000 + 1], layout)
            networks.append(fit_network(parts, shape))
        return replace(self, evidence=folds[0].evidence, forecast=forecast, networks=tuple(networks))

    @cached_property
    def _standings(self) -> np.ndarray:
        return standings(self.evidence.traits)

    def score(self, site: Site, contexts: Contexts, request: Request) -> Scored:
        width = max(100, min(request.n, len(request.eligible)))
        pages, scores = np.full((len(contexts), width), -1, np.int32), np.zeros((len(contexts), width))
        for kind, (layout, network) in enumerate(zip(self.layouts, self.networks, strict=True)):
            rows = np.flatnonzero((contexts.lengths == 0) == kind)
            for found in self.evidence.candidates(site, contexts, rows, layout, request) if len(rows) else ():
                features, logits = prepared(found.values, layout)
                if network is not None:
                    logits += network(features, found.circumstances)
                pages[found.rows, : logits.shape[1]] = found.pages
                scores[found.rows, : logits.shape[1]] = softmax(np.where(found.pages >= 0, logits, -99.0))
        kept = pages >= 0
        pages = pages[kept]
        return Scored(
            offsets_of(kept.sum(1)), pages, scores[kept], self._standings[pages], np.full(len(pages), -1, np.int32)
        )
