"""The visitors who have come since a run, as a Bloom filter that every task can hold."""

import datetime as dt
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctq_spark.store.lake import Lake
from ctq_spark.stream import Stream, Tables, hashes
from ctq_spark.training.window import Window

BITS_A_SESSION = 32
MOST_BYTES = 32 << 20


@dataclass(frozen=True)
class Arrivals:
    """It takes about one other visitor in 300 for an arrival, who is then merely worked out again."""

    bits: np.ndarray
    """uint8"""
    sessions: int
    """Those that began after the run's last view."""

    def among(self, rows: Stream) -> Stream:
        return rows.map(lambda table: table.filter(self._holds(table)))

    def others(self, rows: Stream) -> Stream:
        return rows.map(lambda table: table.filter(~self._holds(table)))

    def _holds(self, rows: pa.Table) -> np.ndarray:
        places, masks = _marks(hashes(rows["visitor"].combine_chunks()), len(self.bits))
        return (self.bits[places] & masks).all(axis=0)


def find_arrivals(lake: Lake, window: Window, since: float) -> Arrivals | None:
    """None if no view of the window is later than `since`."""
    moment = dt.datetime.fromtimestamp(since, dt.UTC)
    days = [day for day, last_view in window.last_views.items() if last_view > moment]
    if not days:
        return None

    def marked(rows: pa.Table) -> pa.Table:
        return pa.table({"hash": hashes(rows["visitor"].combine_chunks()), "new": pc.greater(rows["start"], moment)})

    later = lake.scan("sessions", ["visitor", "start", "end"], days).where(pc.field("end") > moment).map(marked)
    [arrivals] = later.shuffled(1, lambda rows: np.zeros(len(rows))).gather(_filter_of)
    return arrivals


def _filter_of(tables: Tables) -> Arrivals:
    [sessions] = tables
    bits = np.zeros(min(len(sessions) * BITS_A_SESSION // 8, MOST_BYTES), np.uint8)
    np.bitwise_or.at(bits, *_marks(sessions["hash"].to_numpy(), len(bits)))
    return Arrivals(bits, pc.sum(sessions["new"]).as_py())


def _marks(hashed: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """[2, visitors]: the bytes of each one's two bits, and their masks."""
    halves = np.array([hashed >> 32, hashed], np.uint32)
    return (halves >> 3) % size, np.uint8(1) << halves.astype(np.uint8) % 8
