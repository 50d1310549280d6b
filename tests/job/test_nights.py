"""What later nights do to a published run."""

import datetime as dt
import gzip
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

import ctq_spark
from ctq_spark import Recommender, RefusedError, UserError, pipeline, upkeep
from ctq_spark.distribute import fitted
from ctq_spark.store.folder import Folder
from ctq_spark.store.lake import Lake
from ctq_spark.store.runs import Record
from ctq_spark.synthetic import write_logs
from ctq_spark.training import checks, warm
from ctq_spark.training.corpus import open_corpus
from ctq_spark.training.window import open_window
from tests.job.conftest import PAGES
from tests.job.helpers import changed, copied, line, rows, versions

DAY = 86_400


def published_ids(config):
    tables = ("recommendations", "next_pages", "default_pages")
    return {run_id for table in tables for (run_id,) in rows(config.output, table, "run_id")}


@pytest.fixture(scope="module")
def second_night(spark, job, recommender, tmp_path_factory):
    """The first night's output, after a second with an eighth day on which the best page went missing."""
    folder = tmp_path_factory.mktemp("second-night")
    write_logs(folder / "more", 34_000, seed=5, days=8, pages=PAGES)
    (folder / "gone.log").write_text(line(9, 8 * DAY - 1, recommender.recommend()[0].page, status=410))
    config = changed(
        copied(job, folder), input=[*job.input.paths, max((folder / "more").iterdir()), folder / "gone.log"]
    )
    serving = Recommender.load(config.output)
    assert serving.refreshed() is serving
    return config, ctq_spark.run(spark, config), serving


def test_the_second_night_starts_warm_and_keeps_numbers_and_labels(second_night, recommender):
    config, run, _ = second_night
    assert (run.warm_from, run.date) == (recommender.run.run_id, dt.date(2024, 3, 8))
    before, after = (
        rows(config.output, "clusters", "cluster", "label", "interests", run_id=name)
        for name in (run.warm_from, run.run_id)
    )
    assert before == after
    before, after = (
        dict(rows(config.output, "visitors", "visitor", "cluster", run_id=name)) for name in (run.warm_from, run.run_id)
    )
    assert sum(after[visitor] == cluster for visitor, cluster in before.items()) > 0.8 * len(before)


def test_a_night_keeps_the_tuning_for_a_week_if_it_passes_on_the_new_clicks(spark, second_night, tmp_path, monkeypatch):
    config, run, serving = second_night
    before, after = (one.model for one in (serving, serving.refreshed()))
    assert (run.counts["days_since_tuning"], "Tuning on the newest clicks" in run.timings) == (1, False)
    assert run.quality["blend.mrr"] > run.quality["popular.mrr"]
    assert np.array_equal(before.clicks.network.first, after.clicks.network.first)
    assert not np.array_equal(before.evidence.traits, after.evidence.traits)

    lake, record = Lake(spark, config.output), Record(Folder(config.output))
    record.publications.pop()
    window = open_window(lake, config)
    with open_corpus(lake, partial(lake.scan, "sessions"), window.views, record.site(run).vocabulary) as corpus:

        def keeps(**settings):
            asked = changed(config, **settings)
            previous = warm.find_previous(record, window, asked.model_dump(mode="json"))
            return previous.tuning_lasts and bool(previous.passed(corpus, asked))

        assert keeps()
        assert not keeps(checks={"min_quality": 100})
        assert not keeps(sessions={"idle_minutes": 5})
        assert not keeps(predictors={"blend": {"dwell": False}})
        monkeypatch.setattr(warm, "TUNE_EVERY", 1)
        assert not keeps()


def test_a_long_lived_recommender_answers_until_it_moves_on(second_night, recommender):
    config, run, serving = second_night
    [(visitor,), *_] = rows(config.output, "visitors", "visitor", run_id=run.warm_from)
    assert serving.recommend(visitor=visitor) == recommender.recommend(visitor=visitor)
    assert {serving.refreshed().run.run_id} == published_ids(config) == {run.run_id}


def test_a_page_that_is_gone_is_withdrawn(second_night, recommender):
    config, _, serving = second_night
    gone = recommender.recommend()[0].page
    assert (gone,) not in rows(config.output, "recommendations", "page") + rows(
        config.output, "next_pages", "next_page"
    )
    assert gone not in [item.page for item in serving.refreshed().recommend(n=1000)]


def test_a_dead_or_collapsed_feed_is_refused_and_nothing_is_replaced(spark, job, tmp_path):
    config = copied(job, tmp_path)
    before = versions(Path(config.output))
    with pytest.raises(RefusedError, match="No new page views"):
        ctq_spark.run(spark, config)
    with pytest.raises(RefusedError, match="No page views on 2024-03-09"):
        pipeline.train(spark, changed(config, date="2024-03-09"))
    (tmp_path / "trickle.log").write_text(line(1, 9 * DAY, "/"))
    with pytest.raises(RefusedError, match="collapsed: 1 views") as refusal:
        ctq_spark.run(spark, changed(config, input=tmp_path / "trickle.log"))
    assert refusal.value.exit_code == 3
    with pytest.raises(RefusedError, match="collapsed: 1 views on 2024-03-10"):
        pipeline.train(spark, changed(config, date="2024-03-10"))
    after = versions(Path(config.output))
    assert all(after[table] == before[table] for table in ("runs", "models", "recommendations", "published"))


def test_the_thresholds_of_the_checks(spark, job, recommender):
    run, window = recommender.run, open_window(Lake(spark, job.output), job)
    floor = min(run.traffic) // 5
    checks.check_traffic(replace(window, traffic=[floor + 1]), run, job)
    checks.check_visitors(run.counts["visitors"] // 2 + 1, run, job)
    checks.check_quality(run.quality, run, job)
    for check, value in [
        (checks.check_traffic, replace(window, traffic=[floor - 1])),
        (checks.check_visitors, run.counts["visitors"] // 2 - 1),
        (checks.check_quality, run.quality | {"questions": 100, "margin_high": -0.01}),
    ]:
        with pytest.raises(RefusedError, match="--force"):
            check(value, run, job)


@pytest.mark.slow
def test_a_model_below_the_bar_is_published_only_by_force(spark, job, recommender, tmp_path):
    config = changed(copied(job, tmp_path), model="popular", checks={"min_quality": 2})
    with pytest.raises(RefusedError, match="held-out clicks"):
        ctq_spark.run(spark, config)
    assert published_ids(config) == {recommender.run.run_id}
    assert {ctq_spark.run(spark, changed(config, force=True)).run_id} == published_ids(config)


def test_a_backfill_sees_nothing_later_and_replaces_nothing_newer(spark, job, recommender, tmp_path):
    config = changed(copied(job, tmp_path), date="2024-03-03", model="markov")
    run = ctq_spark.run(spark, config)
    record = Record(Folder(config.output))
    end = dt.datetime(2024, 3, 4, tzinfo=dt.UTC)
    known = {visitor for visitor, time in rows(config.output, "page_views", "visitor", "time") if time < end}
    assert (run.warm_from, run.counts["visitors"]) == (None, len(known))
    assert record.site(run).now < end.timestamp()
    assert published_ids(config) == {record.published.run_id} == {recommender.run.run_id}


def test_going_back_publishes_the_earlier_run_again(spark, second_night, tmp_path):
    config, run = copied(second_night[0], tmp_path), second_night[1]
    assert {pipeline.rollback(spark, config).run_id} == published_ids(config) == {run.warm_from}
    assert Recommender.load(config.output).run.run_id == run.warm_from
    assert pipeline.recommend(spark, config).run_id == run.warm_from
    with pytest.raises(UserError, match="No earlier run"):
        pipeline.rollback(spark, config)


def test_retention_drops_old_runs_and_days_and_they_stay_out(spark, second_night, tmp_path):
    config = changed(copied(second_night[0], tmp_path), keep={"runs": 1, "days": 3}, train={"days": 3})
    lake = Lake(spark, config.output)
    upkeep.tidy(lake, Record(lake), config)
    for table in ("runs", "models", "visitors", "neighbours", "clusters", "published"):
        assert set(rows(config.output, table, "run_id")) == {(second_night[1].run_id,)}
    oldest = min(Path(config.input.paths[0]).iterdir())
    (tmp_path / "again.gz").write_bytes(gzip.compress(oldest.read_bytes()[5000:]))
    assert pipeline.ingest(spark, changed(config, input=tmp_path / "again.gz")).views == 0
    for table in ("page_views", "sessions"):
        assert {date.day for (date,) in rows(config.output, table, "date")} == {6, 7, 8}
    pipeline.ingest(spark, changed(config, date="2024-03-04"))
    assert {date.day for (date,) in rows(config.output, "sessions", "date")} == {2, 3, 4, 5, 6, 7, 8}


@pytest.mark.slow
def test_a_sweep_merges_small_files_and_removes_unused_ones(spark, second_night, tmp_path, monkeypatch):
    config = copied(second_night[0], tmp_path)
    lake, before = Lake(spark, config.output), rows(config.output, "sources", "file")
    for table in ("sources", "recommendations"):
        retention = "('delta.deletedFileRetentionDuration' = 'interval 0 hours')"
        spark.sql(f"ALTER TABLE delta.`{config.output}/{table}` SET TBLPROPERTIES {retention}")
    monkeypatch.setattr(upkeep, "SWEEP_EVERY", 1)
    with fitted(spark):
        upkeep.tidy(lake, Record(lake), config)
    assert len(list(Path(config.output).glob("sources/*.parquet"))) == 1
    assert rows(config.output, "sources", "file") == before
    lists = {pq.read_table(file)["run_id"][0].as_py() for file in Path(config.output).glob("recommendations/*.parquet")}
    assert lists == {second_night[1].run_id}


def files_holding(folder, text):
    def content(file):
        return (
            str(pq.read_table(file, partitioning=None).to_pylist()).encode()
            if file.suffix == ".parquet"
            else file.read_bytes()
        )

    return [file for file in folder.rglob("*") if file.is_file() and text.encode() in content(file)]


def test_a_forgotten_visitor_is_in_no_file_and_never_comes_back(spark, second_night, tmp_path):
    config, run = copied(second_night[0], tmp_path), second_night[1]
    pipeline.recommend(spark, changed(config, model="markov"), table=str(tmp_path / "trial"))
    assert published_ids(config) == {run.run_id}
    assert rows(tmp_path, "trial", "visitor", "rank") == rows(config.output, "recommendations", "visitor", "rank")
    pipeline.export(spark, config, str(tmp_path / "export"))
    [(visitor,), *_] = rows(config.output, "neighbours", "neighbour", run_id=run.warm_from)
    others = [view for view in rows(config.output, "page_views", "visitor", "time") if view[0] != visitor]
    serving = Recommender.load(config.output)
    expected = serving.recommend(visitor=others[0][0])
    assert len(files_holding(tmp_path, visitor)) > 8
    assert serving.cluster(visitor) is not None

    pipeline.forget(spark, config, [visitor])
    assert not files_holding(tmp_path, visitor)
    assert Recommender.load(config.output).recommend(visitor=others[0][0]) == expected
    assert len(serving.recommend(visitor=others[-1][0])) == 20
    assert serving.refreshed().cluster(visitor) is None

    # Other page rules make the ingest read every line again.
    again = pipeline.ingest(spark, changed(config, pages={"exclude": ["/nothing"]}))
    pipeline.rollback(spark, config)
    assert again.filtered["forgotten visitor"] > 0
    assert rows(config.output, "page_views", "visitor", "time") == others
    assert not files_holding(tmp_path, visitor)
