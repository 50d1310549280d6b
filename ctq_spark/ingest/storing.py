"""Changing `page_views` so that it holds each view once, whatever was read before and however that ended."""

import datetime as dt
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from ctq_spark.ingest.ledger import Ledger
from ctq_spark.ingest.reading import Reading
from ctq_spark.ingest.repeats import without_repeats
from ctq_spark.ingest.sessions import ONE_DAY
from ctq_spark.store.lake import Lake, sql_dates, sql_numbers, sql_texts, sql_time
from ctq_spark.store.state import State

PENDING = "pending-ingest"


@dataclass
class Pending:
    """What an ingest has begun to change. It is noted before each change, so that the next can finish after a crash."""

    state: State
    days: set[dt.date] = field(default_factory=set)
    """Whose sessions must be rebuilt."""
    sources: list[dict[str, Any]] = field(default_factory=list)
    """Rows for the ledger, of what may be stored in part."""

    @classmethod
    def read(cls, state: State) -> "Pending":
        note = state.read(PENDING, {"days": [], "sources": []})
        return cls(state, set(map(dt.date.fromisoformat, note["days"])), note["sources"])

    def add(self, days: set[dt.date], sources: list[dict[str, Any]]) -> None:
        self.days |= days
        self.sources += sources
        self.state.write(PENDING, {"days": sorted(map(str, self.days)), "sources": self.sources})

    def finish(self) -> None:
        self.state.remove(PENDING)


@dataclass(frozen=True)
class Stored:
    added: int
    changed: bool
    """Whether the table differs from before. A last line that is merely stored again is no change."""
    is_all: bool
    """Whether the table now holds exactly the views that were read."""


def store_views(lake: Lake, views: DataFrame, reading: Reading, ledger: Ledger, pending: Pending) -> Stored:
    has_stored, crashed = lake.exists("page_views"), bool(pending.days)
    outdated = _outdated(reading, ledger)
    stale = " OR ".join(outdated + _unfinished(reading, ledger)) if has_stored else ""
    removed = views_by_day(lake.read("page_views").where(stale)) if stale else Counter()
    with ExitStack() as stack:
        added = reading.days
        if added and (has_stored or reading.may_repeat_itself()):
            # A repeated event can carry a later time than its first delivery.
            reach = (-1, 0, 1) if reading.any("has_events") else (0,)
            near = f"date IN {sql_dates({day + ONE_DAY * step for day in added for step in reach})}"
            stored = lake.read("page_views").where(near).where(f"NOT ({stale or 'false'})") if has_stored else None
            exports = reading.any("exported") or reading.any("has_events")
            views = stack.enter_context(lake.kept(without_repeats(_finished(views, reading, ledger), stored, exports)))
            added = views_by_day(views)
        pending.add(set(added) | set(removed), ledger.begun(reading.plan))
        if removed:
            lake.delete("page_views", f"date IN {sql_dates(removed)} AND ({stale})")
        if added:
            lake.append("page_views", views)
    grown = any(reading.end(origin) > ledger.end(reading.source(origin)) for origin in reading.plan.probes)
    changed = crashed or added != removed or bool(removed and (outdated or grown))
    return Stored(added.total(), changed, is_all=not has_stored and added == reading.days)


def views_by_day(views: DataFrame) -> Counter[dt.date]:
    return Counter({row["date"]: row["count"] for row in views.groupBy("date").count().toArrow().to_pylist()})


def _outdated(reading: Reading, ledger: Ledger) -> list[str]:
    """Conditions for the stored views that were made under other rules from what has just been read again."""
    sources = {reading.source(origin) for origin in reading.plan.probes} & ledger.outdated
    conditions = [f"source IN {sql_numbers(sources)}"] if sources else []
    for origin in reading.plan.tables:
        name = reading.plan.origins[origin].name
        # A table may hold only the recent days, so only the span that it gave is replaced.
        times = [time for tally in reading.tallies if tally.origin == origin for time in tally.span]
        if name in ledger.outdated and times:
            span = f"time BETWEEN {sql_time(min(times))} AND {sql_time(max(times))}"
            conditions.append(f"(file IN {sql_texts([name])} AND {span})")
    return conditions


def _unfinished(reading: Reading, ledger: Ledger) -> list[str]:
    """A condition for the stored views of last lines that had no line end, where they have just been read again."""
    again = {reading.source(o) for o in reading.plan.probes if reading.end(o) >= ledger.end(reading.source(o))}
    sources = again & ledger.open_sources
    return [f"(open AND source IN {sql_numbers(sources)})"] if sources else []


def _finished(views: DataFrame, reading: Reading, ledger: Ledger) -> DataFrame:
    """Without the cut last line of a copy whose original goes on."""
    furthest: Counter[int] = Counter()
    for origin in reading.plan.probes:
        source = reading.source(origin)
        furthest[source] = max(furthest[source], reading.end(origin), ledger.end(source))
    short = [reading.plan.origins[o].name for o in reading.open_origins if reading.end(o) < furthest[reading.source(o)]]
    return views.where(~(F.col("open") & F.col("file").isin(short))) if short else views
