"""Nights that add their views to the last run, beside one that counts the same days whole."""

import datetime as dt
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pyarrow as pa
import pytest
from pyspark.errors import PySparkException

import ctq_spark
from ctq_spark import Config, Recommender, RefusedError, pipeline
from ctq_spark.core.vocabulary import Vocabulary
from ctq_spark.predictors.blend.counts import CLUSTER_PAGE, CLUSTER_PATH
from ctq_spark.predictors.blend.features import F
from ctq_spark.store.folder import Folder
from ctq_spark.store.lake import Lake
from ctq_spark.store.runs import Record
from ctq_spark.stream import Stream
from ctq_spark.synthetic import write_logs
from ctq_spark.training import checks, update
from ctq_spark.training.corpus import open_corpus
from ctq_spark.training.counting import Sums, count_site
from ctq_spark.training.visitors import profile_visitors
from ctq_spark.training.vocabulary import extend_vocabulary
from ctq_spark.training.window import open_window
from tests.job.helpers import changed, copied, line, rows

DAY = 86_400
DAYS = 12
"""In the window, which may then grow by three."""


def night(spark, config, files):
    return ctq_spark.run(spark, changed(config, input=files))


@pytest.fixture(scope="module")
def updated(spark, tmp_path_factory):
    """Twelve days, then two nights that update. A page goes on the first day, and one is born on the thirteenth."""
    folder = tmp_path_factory.mktemp("updates")
    write_logs(folder / "logs", 64_000, seed=3, days=DAYS + 4, pages=40)
    files = sorted((folder / "logs").iterdir())
    old = [line(client, 100, "/old") for client in range(40)]
    (folder / "old.log").write_text("".join([*old, line(1, 200, "/old", status=410)]))
    (folder / "new.log").write_text("".join(line(client, DAYS * DAY + 100, "/new") for client in range(20, 120)))
    config = Config(output=folder / "lake", train={"days": DAYS, "update": True})
    night(spark, config, [*files[:DAYS], folder / "old.log"])
    night(spark, config, [files[DAYS], folder / "new.log"])
    return config, night(spark, config, files[DAYS + 1]), files[DAYS + 2 :]


@pytest.fixture(scope="module")
def whole(spark, updated):
    """The same fourteen days, counted and profiled from nothing with the updated run's HMMs."""
    config, run, _ = updated
    lake = Lake(spark, config.output)
    site = Record(lake).site(run)
    with open_corpus(lake, partial(lake.scan, "sessions"), run.counts["views"], site.vocabulary) as corpus:
        visitors = profile_visitors(corpus, site.segments).reduced(lambda table: table)
        return (
            corpus.size,
            corpus.sample.histories,
            count_site(corpus, site.segments, run.models, config.predictors),
            visitors,
        )


def test_an_update_has_the_totals_and_pages_of_all_its_days(updated, whole):
    (config, run, _), (size, histories, *_) = updated, whole
    assert (run.counts["days_updated"], run.first_day) == (2, dt.date(2024, 3, 1))
    assert [run.counts[name] for name in ("views", "sessions", "visitors")] == list(size[:3])
    record = Record(Folder(config.output))
    first, vocabulary = (record.site(one).vocabulary for one in (record.runs[0], run))
    assert vocabulary.names[: len(first)] == first.names
    assert (histories.pages >= 0).all()
    pairs = np.unique([histories.view_visitors, histories.pages], axis=1)
    assert vocabulary.visitors.tolist() == np.bincount(pairs[1]).tolist()


def cells(table, kept):
    keys, pages, weights = table.entries()
    return {(key, page): row for key, page, row in zip(keys, pages, weights.tolist(), strict=True) if kept(key)}


def test_an_update_has_the_counts_of_all_its_days(updated, whole):
    (config, run, _), (site, expected) = updated, whole[2]
    record = Record(Folder(config.output))
    models = [record.model(run, name) for name in run.models]
    sums = Sums.restored(record.stored(run, update.SUMS), models, config.predictors)
    assert record.site(run).popularity == pytest.approx(site.popularity)
    assert sums.tables.keys() == expected.tables.keys()
    for name, table in expected.tables.items():
        # Earlier views stay with the cluster that their visitor was in then.
        def unclustered(key, name=name):
            return name != "blend-paths" or key % 16 not in (CLUSTER_PATH, CLUSTER_PAGE)

        ours, theirs = cells(sums.tables[name], unclustered), cells(table, unclustered)
        assert ours.keys() == theirs.keys()
        close = np.isclose([ours[cell] for cell in theirs], list(theirs.values()), rtol=1e-4, atol=1e-9)
        # What follows a view is not known when midnight cuts its session.
        assert close[:, :3].all()
        assert np.allclose([ours[cell] for cell in theirs], list(theirs.values()), rtol=0.05, atol=5)
        assert np.allclose(sums.tables[name].totals.sum(0), table.totals.sum(0), rtol=2e-3)


def test_an_update_has_every_visitor_once_as_if_fitted_anew(updated, whole):
    config, run, _ = updated
    columns = ["visitor", "cluster", "stationary", "membership", "state"]
    ours = Folder(config.output).select("visitors", columns, run_id=run.run_id).sort_by("visitor")
    theirs = whole[3].select(columns).sort_by("visitor")
    for column in ("visitor", "cluster", "state"):
        assert ours[column].to_pylist() == theirs[column].to_pylist()
    for column in ("stationary", "membership"):
        assert np.allclose(ours[column].to_pylist(), theirs[column].to_pylist(), atol=1e-6)


def test_every_list_is_new_after_an_update(updated):
    config, run, _ = updated
    serving, listed = Recommender.load(config.output), {}
    for visitor, _, page in sorted(
        rows(config.output, "recommendations", "visitor", "rank", "page", run_id=run.run_id)
    ):
        listed.setdefault(visitor, []).append(page)
    assert len(listed) == run.counts["visitors"]
    for visitor in list(listed)[::10]:
        assert [item.page for item in serving.recommend(visitor=visitor)] == listed[visitor]
    everything = [item.page for item in serving.recommend(n=1000)]
    assert "/new" in everything
    assert "/old" not in everything
    assert serving.model.evidence.traits[
        serving.site.vocabulary.numbers(pa.array(["/new"]))[0], F.age
    ] == pytest.approx(np.log1p(48), abs=0.05)
    assert rows(config.output, "neighbours", "visitor", run_id=run.run_id)
    assert "as of 2024-03-12" in (Path(config.output) / "report.html").read_text()


def test_when_a_night_may_be_an_update(spark, updated):
    config, run, _ = updated
    lake = Lake(spark, config.output)
    record, window = Record(lake), open_window(lake, config)

    def may(days=1, run=run, **settings):
        return update.may_follow(
            run, record, replace(window, date=run.date + dt.timedelta(days)), changed(config, **settings)
        )

    assert may()
    assert not may(days=0)
    assert not may(days=2)
    assert not may(keep={"days": DAYS + 2})
    assert not may(models=["ctqhmm"])
    assert not may(train={"days": DAYS})
    assert not may(run=replace(run, counts=run.counts | {"updatable": 0}))


@pytest.mark.parametrize("trouble", [None, "late", "erasure", "replaced views", "expired day"])
def test_a_changed_past_brings_a_whole_night(spark, updated, tmp_path, trouble):
    config, files = copied(updated[0], tmp_path), updated[2][:1]
    if trouble == "late":
        files.append(tmp_path / "late.log")
        files[-1].write_text("".join(line(client, 10 * DAY, "/late") for client in range(200, 230)))
    if trouble == "erasure":
        pipeline.forget(spark, config, rows(config.output, "sessions", "visitor")[0])
    if trouble == "replaced views":
        # Under other rules the file is read again, and gives as many sessions as before.
        files = {"paths": [*files, files[0].parents[1] / "old.log"], "methods": ["GET", "PUT"]}
    if trouble == "expired day":
        Lake(spark, config.output).keep_partitions("sessions", lambda day: day.day > 1)
    pipeline.ingest(spark, changed(config, input=files))
    run = pipeline.train(spark, config)
    assert (run.counts["days_updated"], run.first_day.day) == ((0, 4) if trouble else (3, 1))


@pytest.mark.slow
def test_an_update_that_cannot_be_checked_gives_way_even_with_no_cache(spark, updated, tmp_path, monkeypatch):
    config = changed(copied(updated[0], tmp_path), force=True)
    (tmp_path / "quiet.log").write_text(line(1, (DAYS + 2) * DAY + 5000, "/"))
    pipeline.ingest(spark, changed(config, input=tmp_path / "quiet.log"))
    monkeypatch.setattr(type(spark.range(1)), "persist", Mock(side_effect=PySparkException("no cache")))
    assert pipeline.train(spark, config).counts["days_since_tuning"] == 0


def test_the_window_may_shrink_back_after_updates(updated):
    config, run, _ = updated
    strict = changed(config, checks={"min_visitors_kept": 0.99})
    checks.check_visitors(run.counts["visitors"] * 12 // 14, run, strict)
    with pytest.raises(RefusedError):
        checks.check_visitors(run.counts["visitors"] * 11 // 14, run, strict)


@pytest.mark.slow
def test_an_update_through_sparks_own_writer_is_the_same(spark, updated, tmp_path):
    lists = []
    for engine in ("auto", "spark"):
        config = changed(copied(updated[0], tmp_path / engine), delta_engine=engine)
        assert night(spark, config, updated[2][0]).counts["days_updated"] == 3
        lists.append(rows(config.output, "recommendations", "visitor", "rank", "page"))
    assert lists[0] == lists[1]


@pytest.mark.parametrize(
    ("limit", "names", "visitors"),
    [(8, "abcdxyz", [9, 9, 2, 1, 7, 3, 1]), (5, "abcdxy", [9, 9, 2, 1, 7, 3]), (4, "abcdx", [9, 9, 2, 1, 7])],
)
def test_new_pages_follow_the_old_if_they_outrank_some(spark, limit, names, visitors):
    old = Vocabulary(pa.array(list("abcd")), np.array([9, 5, 2, 1]), np.ones(4, bool), pa.nulls(4, pa.string()))
    gained = pa.table({"page": list("zybx"), "visitors": [1, 3, 4, 7]})
    config = Config(output="unused", train={"max_pages": limit})
    vocabulary = extend_vocabulary(Stream.over(spark, [gained], lambda table: [table]), old, config, None)
    assert (vocabulary.names.to_pylist(), vocabulary.visitors.tolist()) == (list(names), visitors)
