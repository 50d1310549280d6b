"""Changing `page_views` so that it holds each view once, whatever was read before and however that ended."""

import datetime as dt
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import reduce
from operator import or_
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from ctq_spark.distribute import tasks_for
from ctq_spark.ingest.ledger import Ledger
from ctq_spark.ingest.reading import Reading
from ctq_spark.ingest.repeats import without_repeats
from ctq_spark.ingest.sessions import ONE_DAY, VIEWS_PER_TASK
from ctq_spark.store.lake import Lake
from ctq_spark.store.state import State
from ctq_spark.stream import Stream

PENDING = "pending-ingest"
REWRITES = "rewrites"
"""The note of how often stored views have been erased or replaced. An update builds on none that were."""
STALE_COLUMNS = ["date", "time", "file", "source", "open"]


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


def note_rewrite(state: State) -> None:
    """Called before the change, so that it holds after a crash too."""
    state.write(REWRITES, state.read(REWRITES, 0) + 1)


def store_views(lake: Lake, views: Stream, reading: Reading, ledger: Ledger, pending: Pending) -> Stored:
    has_stored, crashed = lake.exists("page_views"), bool(pending.days)
    outdated = _outdated(reading, ledger)
    conditions = outdated + _unfinished(reading, ledger) if has_stored else []
    stale = reduce(or_, conditions, pc.scalar(False))
    removed = Counter(lake.scan("page_views", STALE_COLUMNS).where(stale).counts("date") if conditions else {})
    # A repeated event can carry a later time than its first delivery.
    reach = (-1, 0, 1) if reading.any("has_events") else (0,)
    near = {day + ONE_DAY * step for day in reading.days for step in reach} & lake.partitions("page_views")
    with ExitStack() as stack:
        added, finished = reading.days, _finished(views, reading, ledger)
        if added and (near or reading.may_repeat_itself() or finished is not views):
            views = stack.enter_context(lake.held(_new_views(lake, finished, added.total(), near, stale)))
            added = Counter(views.counts("date"))
        pending.add(set(added) | set(removed), ledger.begun(reading.plan))
        if outdated and removed:
            note_rewrite(lake.state)
        if removed:
            lake.delete("page_views", stale, set(removed))
        if added:
            lake.add("page_views", views)
    grown = any(reading.end(origin) > ledger.end(reading.source(origin)) for origin in reading.plan.probes)
    changed = crashed or added != removed or bool(removed and (outdated or grown))
    return Stored(added.total(), changed, is_all=not has_stored and added == reading.days)


def _new_views(lake: Lake, read: Stream, size: int, days: set[dt.date], stale: pc.Expression) -> Stream:
    """The views just read, less those that were read twice or are stored on these days."""
    views = read.stamped(stored=False)
    if days:
        stored = lake.scan("page_views", partitions=days).where(~stale)
        views = views.union(stored.stamped(exported=False, resumed_at=0, stored=True))
        size += lake.count("page_views", days)
    return views.shuffled_by("visitor", tasks_for(lake.spark, size, VIEWS_PER_TASK)).map(without_repeats)


def _outdated(reading: Reading, ledger: Ledger) -> list[pc.Expression]:
    """Conditions for the stored views that were made under other rules from what has just been read again."""
    sources = {reading.source(origin) for origin in reading.plan.probes} & ledger.outdated
    conditions = [_from(sources)] if sources else []
    for origin in reading.plan.tables:
        name = reading.plan.origins[origin].name
        # A table may hold only the recent days, so only the span that it gave is replaced.
        times = [time for tally in reading.tallies if tally.origin == origin for time in tally.span]
        if name in ledger.outdated and times:
            span = (pc.field("time") >= min(times)) & (pc.field("time") <= max(times))
            conditions.append((pc.field("file") == name) & span)
    return conditions


def _unfinished(reading: Reading, ledger: Ledger) -> list[pc.Expression]:
    """A condition for the stored views of last lines that had no line end, where they have just been read again."""
    again = {reading.source(o) for o in reading.plan.probes if reading.end(o) >= ledger.end(reading.source(o))}
    sources = again & ledger.open_sources
    return [pc.field("open") & _from(sources)] if sources else []


def _from(sources: set[int]) -> pc.Expression:
    return pc.field("source").isin(pa.array(sorted(sources), pa.int64()))


def _finished(views: Stream, reading: Reading, ledger: Ledger) -> Stream:
    """Without the cut last line of a copy whose original goes on."""
    furthest: Counter[int] = Counter()
    for origin in reading.plan.probes:
        source = reading.source(origin)
        furthest[source] = max(furthest[source], reading.end(origin), ledger.end(source))
    short = [reading.plan.origins[o].name for o in reading.open_origins if reading.end(o) < furthest[reading.source(o)]]
    return views.where(~(pc.field("open") & pc.field("file").isin(short))) if short else views
