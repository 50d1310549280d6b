"""`blend`: counts propose candidates, and a network fitted on held-out clicks orders them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np

from ctq_spark.core.counts import CountTable
from ctq_spark.core.histories import UNKNOWN
from ctq_spark.core.ragged import offsets_of
from ctq_spark.predictors.base import Contexts, Count, Predictor, Questions, Request, Scored, Site, Training
from ctq_spark.predictors.blend.counts import blend_counts
from ctq_spark.predictors.blend.credit import best_slots, credit, write_lists
from ctq_spark.predictors.blend.evidence import Candidates, Evidence
from ctq_spark.predictors.blend.features import F, Layout
from ctq_spark.predictors.blend.folds import Fold, folds_of
from ctq_spark.predictors.blend.lessons import lessons_of
from ctq_spark.predictors.blend.names import Names
from ctq_spark.predictors.blend.network import Network, Shape, fit_network
from ctq_spark.predictors.blend.pages import forecast_lessons, standings

if TYPE_CHECKING:
    from ctq_spark.predictors.settings import PredictorSettings

FORECAST_SHAPE = Shape(16, 8, steps=500)
CLICK_SHAPE = Shape(48, 16, steps=2500)
VISIT_SHAPE = Shape(24, 8, steps=1000)


@dataclass(frozen=True)
class Ranker:
    """Orders the candidates for one kind of question."""

    layout: Layout
    network: Network | None = None
    """None keeps the built-in score."""
    coverage: float = 0.8
    """The share of answers that are among the candidates, and so the probability that they have to share."""

    def fitted(self, folds: list[Fold], in_session: bool, shape: Shape) -> "Ranker":
        rng, lessons, asked = np.random.default_rng(0), [], 0
        for fold in folds:
            contexts, rows = fold.questions.contexts, fold.rows(in_session)
            request = Request(1, fold.evidence.traits[:, F.views] > 0)
            for found in fold.evidence.candidates(fold.site, contexts, rows, self.layout, request):
                lessons.append(lessons_of(found, fold.questions, self.layout, rng))
            asked += len(rows)
        covered = sum(float(part.weights.sum()) for part in lessons)
        return Ranker(self.layout, fit_network(lessons, shape), (covered + 1) / (asked + 2))

    def best(self, found: Candidates, n: int, precedence: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """[contexts, n]: the slots of the best candidates, their probabilities and their reasons."""
        layout = self.layout
        inputs = layout.inputs(found.values)
        if self.network is None:
            slots, shares = best_slots(inputs[..., layout.outlook].copy(), found.pages, precedence, n)
            slopes = np.zeros((*slots.shape, len(layout.features)), np.float32)
        else:
            correction, lower, upper = self.network(inputs, found.circumstances)
            slots, shares = best_slots(inputs[..., layout.outlook] + correction, found.pages, precedence, n)
            chosen = slots + inputs.shape[1] * np.arange(len(slots))[:, None]
            slopes = self.network.slopes(
                *(units.reshape(-1, units.shape[-1]).take(chosen, 0) for units in (lower, upper))
            )
        terms = layout.features, layout.weights, layout.outlook, layout.outlook_weight
        reasons = credit(slots, found.pages, found.values, inputs, slopes, found.informed, *terms)
        return slots, shares * self.coverage, reasons


@dataclass(frozen=True)
class Blend(Predictor):
    """A score is the probability of being the next click, or the page's expected share of the next visit."""

    evidence: Evidence
    precedence: np.ndarray
    """int32 [pages]: each page's place by popularity, which settles ties as `ranking` does."""
    forecast: Network | None
    """Corrects each page's outlook, its expected share of the coming views."""
    clicks: Ranker
    visits: Ranker

    @classmethod
    def counts(cls, settings: "PredictorSettings") -> list[Count]:
        return blend_counts(settings.blend)

    def held_counts(self, settings: "PredictorSettings") -> dict[str, CountTable]:
        _, *counts = self.counts(settings)
        return {count.name: table for count, table in zip(counts, self.evidence.tables, strict=True)}

    @classmethod
    def fit(cls, training: Training, tuned: Self | None = None) -> Self:
        settings, site = training.settings.blend, training.site
        evidence = Evidence.of(training.counts, Names.of(site.vocabulary), settings)
        precedence = np.argsort(site.most_popular).astype(np.int32)
        if tuned is None:
            clicks, visits = Ranker(Layout.of("click", settings)), Ranker(Layout.of("visit", settings))
            return cls(evidence.looking_ahead(None), precedence, None, clicks, visits)
        return replace(tuned, evidence=evidence.looking_ahead(tuned.forecast), precedence=precedence)

    def tune(self, training: Training, questions: Questions) -> Self:
        if not training.settings.blend.questions:
            return self
        folds = folds_of(training, self.evidence.names, questions)
        views = [forecast_lessons(fold.evidence.traits, fold.questions.pages) for fold in folds]
        forecast = fit_network(views, FORECAST_SHAPE)
        folds = [fold._replace(evidence=fold.evidence.looking_ahead(forecast)) for fold in folds]
        clicks, visits = self.clicks.fitted(folds, True, CLICK_SHAPE), self.visits.fitted(folds, False, VISIT_SHAPE)
        return replace(self, evidence=folds[0].evidence, forecast=forecast, clicks=clicks, visits=visits)

    @cached_property
    def _standings(self) -> np.ndarray:
        return standings(self.evidence.traits)

    def score(self, site: Site, contexts: Contexts, request: Request) -> Scored:
        shape = len(contexts), min(request.n, len(request.eligible))
        lists = np.empty(shape, np.int32), np.empty(shape), np.empty(shape, np.int8), np.empty(shape, np.int32)
        in_session = contexts.lengths > 0
        for ranker, asking in ((self.clicks, in_session), (self.visits, ~in_session)):
            for found in self.evidence.candidates(site, contexts, asking.nonzero()[0], ranker.layout, request):
                best = ranker.best(found, shape[1], self.precedence)
                write_lists(lists, found.rows, *best, found.pages, found.topics, self._standings)
        kept = lists[0] != UNKNOWN
        return Scored(offsets_of(kept.sum(axis=1)), *(column[kept] for column in lists))
