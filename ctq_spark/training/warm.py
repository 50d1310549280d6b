"""What a night takes over from the run before it."""

import json
from functools import cached_property
from typing import Any

import numpy as np

from ctq_spark.config import Config
from ctq_spark.predictors.base import Predictor, Site
from ctq_spark.predictors.questions import FEWEST_CLICKS, ask
from ctq_spark.predictors.registry import predictor_class
from ctq_spark.store.runs import Record, Run
from ctq_spark.training import checks
from ctq_spark.training.corpus import Corpus
from ctq_spark.training.holdout import CHECKING_QUESTIONS
from ctq_spark.training.models import HeldOut
from ctq_spark.training.window import Window

TUNE_EVERY = 7
"""Days."""


class Previous:
    """The run that a night starts from."""

    def __init__(self, record: Record, run: Run, window: Window, settings: dict[str, Any]) -> None:
        self._record, self.run = record, run
        self.outgrown = window.views > 2 * run.counts["merged_views"]
        self.days_since_tuning = run.counts.get("days_since_tuning", 0) + max(1, (window.date - run.date).days)
        self.tuning_lasts = bool(
            not self.outgrown
            and run.quality
            and self.days_since_tuning < TUNE_EVERY
            and learning_settings(json.loads(run.settings)) == learning_settings(settings)
            and all(run.section(name) == settings[name] for name in ("pages", "sessions"))
            and all(predictor_class(name).tuning_lasts for name in run.models)
        )

    @cached_property
    def site(self) -> Site:
        return self._record.site(self.run)

    @cached_property
    def models(self) -> dict[str, Predictor]:
        return {name: self._record.model(self.run, name) for name in self.run.models}

    def passed(self, corpus: Corpus, config: Config) -> dict[str, float]:
        """How its models did on the clicks that came after them. Empty if they are in any doubt, and so need tuning."""
        site, sample = self.site, corpus.sample.histories
        moment = float(np.nextafter(site.now, np.inf))
        active = sample.take(np.unique(sample.view_visitors[sample.times >= moment]))
        active = active.renumbered(site.vocabulary.numbers(corpus.vocabulary.names))
        quality = checks.quality_of(HeldOut(site, self.models, ask(active, moment, site, CHECKING_QUESTIONS)), config)
        return quality if quality.get("questions", 0) >= FEWEST_CLICKS and quality["margin_low"] >= 0 else {}


def find_previous(record: Record, window: Window, settings: dict[str, Any]) -> Previous | None:
    """The newest run that saw nothing after this run's date, unless the user went back from it."""
    runs = [run for run in record.runs if run.date <= window.date]
    run = record.published if record.published in runs else max(runs, key=lambda r: (r.date, r.finished), default=None)
    if run is None or not settings["train"]["warm_start"] or run.section("segments") != settings["segments"]:
        return None
    same_categories = run.section("train")["categories"] == settings["train"]["categories"]
    return Previous(record, run, window, settings) if same_categories else None


def learning_settings(settings: dict[str, Any]) -> list[Any]:
    """The settings that can make the same views give other lists."""
    return [settings[name] for name in ("model", "models", "train", "segments", "predictors", "recommend")]
