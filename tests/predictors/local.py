"""Training and asking in one process, for tests and experiments."""

import numpy as np
import pandas as pd

from ctq_spark.core.counts import tabulate
from ctq_spark.core.histories import NO_DWELL, UNKNOWN, Histories
from ctq_spark.core.ragged import run_offsets, run_starts
from ctq_spark.predictors.base import Site, Training
from ctq_spark.predictors.popular import popularity
from ctq_spark.predictors.registry import predictor_class
from ctq_spark.predictors.settings import PredictorSettings
from ctq_spark.training.holdout import choose_moment, split_questions
from tests.builders import vocabulary_of
from tests.core.local import fit_locally


def training_of(histories, vocabulary, names, settings, segments, links=None):
    now = float(histories.times.max())
    views = popularity(histories, now, len(vocabulary), settings.half_life_days)
    site = Site(vocabulary, now, views / views.sum(), segments)
    counts = {count for name in names for count in predictor_class(name).counts(settings)}
    tables = {c.name: tabulate([c.entries(histories, site)], c.per_row).capped(c.limit) for c in counts}
    return Training(site, tables, histories, settings, links)


def train_locally(histories, vocabulary, names, settings=None, segment_settings=None):
    """The site and each named model, tuned on the newest slice as a run would."""
    settings, tuned, segments, numbers = settings or PredictorSettings(), {}, None, None
    if (moment := choose_moment(histories)) is not None:
        earlier = histories.before(moment)
        earlier = earlier.take(np.flatnonzero(np.diff(earlier.visitor_offsets)))
        segments, numbers = fit_locally(earlier, vocabulary, segment_settings), np.arange(len(vocabulary))
        training = training_of(earlier, vocabulary, names, settings, segments)
        questions, _ = split_questions(histories, moment, training.site)
        tuned = {name: predictor_class(name).fit(training).tune(training, questions) for name in names}
    segments = fit_locally(histories, vocabulary, segment_settings, segments, numbers)
    training = training_of(histories, vocabulary, names, settings, segments)
    return training.site, {name: predictor_class(name).fit(training, tuned.get(name)) for name in names}


def histories_from(views):
    """Histories, vocabulary and visitor ids from a pandas frame of visitor, time (epoch seconds) and page.

    Sessions end after 30 idle minutes, and reloads merge.
    """
    views = views.sort_values(["visitor", "time"], kind="stable")
    seen_by = views.groupby("page")["visitor"].nunique().sort_values(ascending=False, kind="stable")
    pages = seen_by.index.get_indexer(views["page"]).astype(np.int32)
    visitors, ids = pd.factorize(views["visitor"])
    times = views["time"].to_numpy(float)
    starts = run_starts(visitors) | (np.diff(times, prepend=0) > 1800)
    kept = starts | run_starts(pages)
    pages, visitors, times, starts = pages[kept], visitors[kept], times[kept], starts[kept]
    dwell = np.where(np.roll(starts, -1), NO_DWELL, np.diff(times, append=0)).astype(np.float32)
    offsets = run_offsets(starts), run_offsets(run_starts(visitors[starts]))
    histories = Histories(pages, times, dwell, np.full_like(pages, UNKNOWN), *offsets)
    return histories, vocabulary_of(list(seen_by.index)), list(ids)


def read_histories(path):
    """`histories_from` a CSV file of visitor, time and page."""
    views = pd.read_csv(path, dtype=str, keep_default_na=False)
    seconds = (pd.to_datetime(views["time"], format="ISO8601", utc=True) - pd.Timestamp(0, tz="UTC")).dt.total_seconds()
    return histories_from(views.assign(time=seconds))
