"""A night that adds its views to the last run, and reads only the histories of the visitors who came."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

import numpy as np

from ctq_spark.config import Config
from ctq_spark.core.fitting import extended
from ctq_spark.ingest.storing import REWRITES
from ctq_spark.predictors.base import Training
from ctq_spark.predictors.registry import UPDATABLE, predictor_class
from ctq_spark.report.facts import FACTS
from ctq_spark.store.lake import Lake
from ctq_spark.store.runs import Record, Run
from ctq_spark.store.visitors import CONTEXT_COLUMNS
from ctq_spark.terminal import Stages
from ctq_spark.training.arrivals import find_arrivals
from ctq_spark.training.corpus import SESSION_COLUMNS, open_corpus, view_count
from ctq_spark.training.counting import Sums, count_site
from ctq_spark.training.learned import Learned
from ctq_spark.training.visitors import profile_visitors
from ctq_spark.training.vocabulary import extend_vocabulary
from ctq_spark.training.warm import Previous
from ctq_spark.training.window import Window

SUMS = "sums"
UPDATE_FROM = 1_000_000
"""Views in the window. Fewer are trained on again in a few seconds."""
OVERHANG = 0.25
"""An update drops no day, so the window grows: by at most this share of `train.days`."""
LATE_SHARE = 0.002
"""An update misses the sessions that came late: each night, at most this share of all."""


def wants_updates(window: Window, config: Config) -> bool:
    asked = window.views >= UPDATE_FROM if config.train.update is None else config.train.update
    return asked and config.train.warm_start and set(config.trained_models) <= set(UPDATABLE)


def update(
    stack: ExitStack, lake: Lake, record: Record, previous: Previous, window: Window, config: Config, stages: Stages
) -> Learned | None:
    """None if tonight needs the whole window. The result's tables can be read until `stack` is closed."""
    run = previous.run
    if not (previous.tuning_lasts and may_follow(run, record, window, config)):
        return None
    # The driver's own work is done beside Spark's.
    aside = stack.enter_context(ThreadPoolExecutor(1))
    earlier = aside.submit(lambda: Sums.restored(record.stored(run, SUMS), previous.models.values(), config.predictors))
    with stages("Preparing sessions"):
        old, facts = previous.site, record.stored(run, FACTS)
        arrivals = find_arrivals(lake, window, old.now)
        days = {day: count for day, count in window.stored_sessions.items() if run.first_day <= day <= window.date}
        daily_sessions = {str(day): count for day, count in days.items()}
        if arrivals is None or _has_changed(facts.daily_sessions, daily_sessions, arrivals.sessions):
            return None
        sessions = stack.enter_context(lake.held(arrivals.among(lake.scan("sessions", SESSION_COLUMNS, days))))
        vocabulary = partial(extend_vocabulary, old=old.vocabulary, config=config, main_host=run.main_host)
        corpus = stack.enter_context(
            open_corpus(lake, lambda _: sessions, view_count(sessions), vocabulary, window.end, old.now)
        )
        known = corpus.before(float(np.nextafter(old.now, np.inf))).size
        if known.views == corpus.size.views:
            return None

    with stages("Updating the models"):
        checked = aside.submit(previous.passed, corpus, config)
        segments = replace(old.segments, site=extended(old.segments.site, corpus.total, corpus.vocabulary))
        site, sums = count_site(corpus, segments, run.models, config.predictors, earlier.result())
        if not (quality := checked.result()):
            return None
        training = Training(site, sums.tables, corpus.sample.histories, config.predictors)
        models = {name: predictor_class(name).fit(training, tuned) for name, tuned in previous.models.items()}

    counts = {
        name: run.counts[name] + getattr(corpus.size, name) - getattr(known, name)
        for name in ("views", "sessions", "visitors")
    }
    counts |= {
        "merged_views": run.counts["merged_views"],
        "days_since_tuning": previous.days_since_tuning,
        "days_updated": (window.date - run.trained_on).days,
    }
    absent = arrivals.others(lake.scan("visitors", [*CONTEXT_COLUMNS, "cluster"], [run.run_id]))
    return Learned(
        site=site,
        models=models,
        sums=sums,
        quality=quality,
        counts=counts,
        visitors=[absent, profile_visitors(corpus, segments)],
        neighbours=partial(lake.scan, "neighbours", ["visitor", "neighbour", "divergence"], [run.run_id]),
        facts=partial(replace, facts, daily_sessions=daily_sessions),
    )


def may_follow(run: Run, record: Record, window: Window, config: Config) -> bool:
    """A day that is redone gets the whole window. So does the night after views were erased or replaced."""
    days = config.train.days
    return (
        wants_updates(window, config)
        and bool(run.counts.get("updatable"))
        and run.counts["rewrites"] == record.tables.state.read(REWRITES, 0)
        and run.date < window.date
        and (window.date - run.trained_on).days <= min(OVERHANG * days, config.keep.days - days)
    )


def _has_changed(known: dict[str, int], stored: dict[str, int], new_sessions: int) -> bool:
    """Whether too many sessions came late, or any day has lost some: its visitors would be counted a second time."""
    total = sum(known.values())
    lost = any(stored.get(day, 0) < count for day, count in known.items())
    return lost or sum(stored.values()) - new_sessions - total > LATE_SHARE * total
