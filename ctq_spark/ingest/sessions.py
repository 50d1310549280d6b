"""The `sessions` table, built on Spark and rebuilt only where views have changed."""

import datetime as dt
from collections.abc import Callable, Collection, Iterator
from functools import partial
from itertools import chain
from typing import NamedTuple

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from ctq_spark.blocks import block_row, buffers, expanded, pack, unpack
from ctq_spark.distribute import partition_keys, tasks_for
from ctq_spark.ingest.sessionise import VIEW_COLUMNS, by_visitor, sessionise
from ctq_spark.settings import SessionSettings
from ctq_spark.store.lake import Lake, sql_dates, sql_time
from ctq_spark.store.schemas import TABLES

VIEWS_PER_TASK = 1_500_000
DEALT_AT_ONCE = 500_000
COLUMNS = VIEW_COLUMNS.names
BLOCK_SESSIONS = 50_000
ONE_DAY = dt.timedelta(days=1)


class Views(NamedTuple):
    """So many page views, as Spark rows and the way for a worker to read those as tables."""

    rows: DataFrame
    size: int
    tables: Callable[[Iterator[pa.RecordBatch]], Iterator[pa.Table]]

    @staticmethod
    def of(views: DataFrame) -> "Views":
        return Views(views.select(COLUMNS), views.count(), lambda batches: map(pa.table, batches))


def build_sessions(views: DataFrame, settings: SessionSettings) -> DataFrame:
    """One row per session, in the columns of `sessions`."""
    return _rows(_session_blocks(Views.of(views), settings))


def rebuild_sessions(
    lake: Lake, days: Collection[dt.date], settings: SessionSettings, at_hand: Views | None = None
) -> tuple[int, int]:
    """Replace every session that a change on these days can reach. `at_hand` saves reading back all of `page_views`.

    Gives the number of visitors' days left out on these days as beyond any person, and their views.
    """
    margin = dt.timedelta(minutes=settings.idle_minutes, seconds=1)
    spans = [(midnight(first) - margin, midnight(last + ONE_DAY) + margin) for first, last in _stretches(days)]
    touched = " OR ".join(f"(`end` >= {sql_time(start)} AND start < {sql_time(end)})" for start, end in spans)
    touched = f"date <= DATE '{spans[-1][1].date()}' AND ({touched})"

    # Days are read whole, since a visitor's day is judged whole, and as far out as any touched session runs.
    reach = [(start.date(), end.date()) for start, end in spans]
    stored = lake.read("sessions") if lake.exists("sessions") else None
    if stored is not None:
        ends = stored.where(touched).groupBy("date").agg(F.max("end").alias("end")).toArrow()
        reach += [(row["date"], row["end"].astimezone(dt.UTC).date()) for row in ends.to_pylist()]
    needed = {first + ONE_DAY * day for first, last in reach for day in range((last - first).days + 1)}
    in_reach = f"date IN {sql_dates(sorted(needed))}"

    views = at_hand or Views.of(lake.read("page_views").where(in_reach))
    with lake.kept(_session_blocks(views, settings)) as blocks:
        sessions = _rows(blocks).where(touched)
        # Delta swaps whole partitions in one job, and rows within them in three.
        if stored is not None:
            sessions = sessions.unionByName(stored.where(in_reach).where(f"NOT ({touched})"))
        lake.replace("sessions", sessions, where=in_reach)
        excess = blocks.select(F.inline("excess")).where(f"date IN {sql_dates(days)}")
        [(excess_days, excess_views)] = excess.coalesce(1).agg(F.count("*"), F.sum("views")).collect()
    return excess_days, excess_views or 0


def midnight(day: dt.date) -> dt.datetime:
    return dt.datetime.combine(day, dt.time(), dt.UTC)


def _stretches(days: Collection[dt.date]) -> list[tuple[dt.date, dt.date]]:
    """The first and last day of each run of consecutive days."""
    firsts = sorted(day for day in days if day - ONE_DAY not in days)
    return list(zip(firsts, sorted(day for day in days if day + ONE_DAY not in days), strict=True))


def _session_blocks(views: Views, settings: SessionSettings) -> DataFrame:
    """Workers deal the views into one block for each task, so that the shuffle moves blocks and not rows."""
    spark = views.rows.sparkSession
    keys = partition_keys(spark, tasks_for(spark, views.size, VIEWS_PER_TASK))
    tables = views.tables
    dealt = views.rows.mapInArrow(lambda rows: _deal(tables(rows), keys), "block binary, key long")
    schema = "block binary, excess array<struct<date: date, views: long>>"
    return dealt.repartition(len(keys), "key").mapInArrow(partial(_sessionise_task, settings=settings), schema)


def _deal(tables: Iterator[pa.Table], keys: list[int]) -> Iterator[pa.RecordBatch]:
    held: list[pa.Table] = []
    for table in chain(tables, [None]):
        held += [] if table is None else [table.select(COLUMNS).cast(VIEW_COLUMNS)]
        if held and (table is None or sum(map(len, held)) >= DEALT_AT_ONCE):
            for key, share in zip(keys, by_visitor(pa.concat_tables(held), len(keys)), strict=True):
                if len(share):
                    yield block_row(pack(share), key=pa.array([key]))
            held = []


def _sessionise_task(batches: Iterator[pa.RecordBatch], settings: SessionSettings) -> Iterator[pa.RecordBatch]:
    if not (views := list(map(unpack, buffers(batches)))):
        return
    sessions = sessionise(pa.concat_tables(views), settings)
    dates = pa.array(sessions.excess_dates.astype("int32"), pa.date32())
    excess = pa.StructArray.from_arrays([dates, pa.array(sessions.excess_views)], ["date", "views"])
    # A writer that fills one day's file at a time keeps its dictionaries in the cache.
    rows = sessions.rows.sort_by("date")
    for start in range(0, max(1, len(rows)), BLOCK_SESSIONS):
        once = pa.ListArray.from_arrays([0, len(excess) if start == 0 else 0], excess)
        yield block_row(pack(rows.slice(start, BLOCK_SESSIONS)), excess=once)


def _rows(blocks: DataFrame) -> DataFrame:
    return blocks.select("block").mapInArrow(expanded, TABLES["sessions"].columns)
