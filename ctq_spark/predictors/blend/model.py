"""`blend`: counts propose candidates, and a network that each run fits on held-out clicks orders them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np

from ctq_spark.core.histories import UNKNOWN
from ctq_spark.core.ragged import offsets_of
from ctq_spark.predictors.base import Contexts, Count, Predictor, Questions, Request, Scored, Site, Training
from ctq_spark.predictors.blend.counts import blend_counts
from ctq_spark.predictors.blend.credit import Credit
from ctq_spark.predictors.blend.evidence import Candidates, Evidence
from ctq_spark.predictors.blend.features import F, Layout
from ctq_spark.predictors.blend.folds import Fold, folds_of
from ctq_spark.predictors.blend.lessons import lessons_of
from ctq_spark.predictors.blend.names import Names
from ctq_spark.predictors.blend.network import ABSENT, Network, Shape, fit_network, softmax
from ctq_spark.predictors.blend.pages import forecast_lessons, standings
from ctq_spark.predictors.reasons import Reason

if TYPE_CHECKING:
    from ctq_spark.predictors.settings import PredictorSettings

FORECAST_SHAPE = Shape(16, 8, steps=500)
CLICK_SHAPE = Shape(48, 16, steps=2500)
VISIT_SHAPE = Shape(24, 8, steps=1000)

ABOUT_PRESENT_PAGE = np.isin(
    np.arange(len(Reason)),
    [
        *(Reason.FOLLOWS, Reason.FOLLOWS_PATH, Reason.TWO_STEPS),
        *(Reason.SAME_SECTION, Reason.SIMILAR_NAME),
    ],
)


@dataclass(frozen=True)
class Ranker:
    """Orders the candidates for one kind of question."""

    layout: Layout
    network: Network | None = None
    """None keeps the built-in score."""
    coverage: float = 0.8
    """The share of answers that are among the candidates, and so the probability that they have to share."""

    @cached_property
    def credit(self) -> Credit:
        return Credit.of(self.layout)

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
        inputs = self.layout.inputs(found.values)
        logits = inputs[..., self.layout.columns[F.outlook]]
        if self.network is not None:
            logits = logits + self.network(inputs, found.circumstances)
        real = found.pages != UNKNOWN
        chances = (softmax(np.where(real, logits, ABSENT)) * self.coverage + 1e-30) * real
        # The bits of a positive float order as the float does, so one integer sorts by chance and then by precedence.
        slots = np.argsort(precedence[found.pages] - (chances.view(np.int32).astype(np.int64) << 32), axis=1)[:, :n]
        chosen = np.arange(len(slots))[:, None], slots

        usual = (real / np.maximum(real.sum(axis=1, keepdims=True), 1)).astype(np.float32)[:, None] @ inputs
        values, inputs = found.values[chosen], inputs[chosen]
        slopes = np.zeros_like(inputs) if self.network is None else self.network.slopes(inputs, found.circumstances)
        return slots, chances[chosen], self.credit.best(values, self.credit.shares(values, inputs, usual, slopes))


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
        pages, scores = np.empty(shape, np.int32), np.empty(shape)
        reasons, subjects = np.empty(shape, np.int8), np.empty(shape, np.int32)
        present, past = contexts.page(), contexts.past
        left_at = np.append(past.pages, np.int32(UNKNOWN))[past.view_offsets[1:] - 1]
        for ranker, asking in ((self.clicks, contexts.lengths > 0), (self.visits, contexts.lengths == 0)):
            for found in self.evidence.candidates(site, contexts, np.flatnonzero(asking), ranker.layout, request):
                rows = found.rows
                slots, scores[rows], why = ranker.best(found, shape[1], self.precedence)
                chosen = np.arange(len(rows))[:, None], slots
                pages[rows] = listed = found.pages[chosen]
                reasons[rows] = np.where(why == Reason.POPULAR, self._standings[listed], why)
                subject = np.where(ABOUT_PRESENT_PAGE[why], present[rows, None], UNKNOWN)
                subject = np.where(why == Reason.NEXT_VISIT, left_at[rows, None], subject)
                subject = np.where(why == Reason.VIEWED_WITH, found.companions[chosen], subject)
                subjects[rows] = np.where(why == Reason.INTEREST, found.interests[chosen], subject)
        kept = pages != UNKNOWN
        return Scored(offsets_of(kept.sum(axis=1)), pages[kept], scores[kept], reasons[kept], subjects[kept])
