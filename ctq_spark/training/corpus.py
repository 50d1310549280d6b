"""The training sessions, held on the cluster as blocks of whole visitors."""

import datetime as dt
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from math import ceil
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame

from ctq_spark.blocks import BLOCK_SCHEMA, block_row, dump, loaded
from ctq_spark.core.histories import NO_DWELL, UNKNOWN, Histories
from ctq_spark.core.ragged import offsets_of, run_offsets, run_starts
from ctq_spark.core.vocabulary import Vocabulary
from ctq_spark.distribute import collect, cores, tasks_for
from ctq_spark.store.lake import Lake
from ctq_spark.stream import Stream, Tables, grouped, hashes

VIEWS_PER_TASK = 500_000
VISITOR_VIEWS = 100_000
"""Training reads this many of a visitor's newest views, so that no robot makes one task outlast the rest."""
SAMPLE_VIEWS = 1_000_000
SAMPLE_VIEWS_A_VISITOR = 2_000
SUMS_COLLECTED = 4
VIEWS_PER_PAGE_TASK = 5_000_000
SAMPLED_A_PART = 400
LONGEST_BOUND = 128
SESSION_COLUMNS = ["visitor", "start", "pages", "dwell", "referrers"]

Arrays = tuple[np.ndarray, ...]


@dataclass(frozen=True)
class Block:
    """Whole visitors, in order of id."""

    visitors: pa.StringArray
    draws: np.ndarray
    """float64 [visitors]: in [0, 1), and fixed by the id, so that samples do not depend on the partitioning."""
    histories: Histories

    def take(self, rows: np.ndarray) -> "Block":
        return Block(self.visitors.take(rows), self.draws[rows], self.histories.take(rows))

    def before(self, moment: float) -> "Block":
        """The visitors who had come by then, with what they had viewed."""
        earlier = replace(self, histories=self.histories.before(moment))
        return earlier.take(np.flatnonzero(np.diff(earlier.histories.visitor_offsets)))


class Size(NamedTuple):
    views: int
    sessions: int
    visitors: int
    capped_views: int
    """With each visitor cut to what a sample takes of them."""
    last_view: float


@dataclass(frozen=True)
class Corpus:
    blocks: DataFrame
    """One dumped Block a row."""
    vocabulary: Vocabulary
    views: int
    """An upper bound that is known before any pass."""
    moment: float | None = None
    """Views from this time on are out of sight."""

    def before(self, moment: float) -> "Corpus":
        return replace(self, moment=moment)

    @cached_property
    def size(self) -> Size:
        *counts, last_views = zip(*self.gather(_size), strict=True)
        views, sessions, visitors, capped_views = map(sum, counts)
        return Size(views, sessions, visitors, capped_views, max(last_views))

    def each(self, work: Callable[[Block], Iterable[pa.RecordBatch]], schema: str) -> DataFrame:
        """The rows that `work` gives for each block."""
        read = partial(_blocks, moment=self.moment)
        return self.blocks.mapInArrow(lambda rows: (batch for block in read(rows) for batch in work(block)), schema)

    def gather(self, work: Callable[[Block], Any]) -> list[Any]:
        """A small result from each block, on the driver and in no order."""
        return collect(self.each(lambda block: [block_row(dump(work(block)))], BLOCK_SCHEMA))

    def total(self, step: Callable[[Histories], Arrays]) -> Arrays:
        """The elementwise sums of `step` over the blocks. Spark adds up all but the last few."""
        width, read = cores(self.blocks.sparkSession), partial(_blocks, moment=self.moment)
        sums = self.blocks.coalesce(width).mapInArrow(
            lambda rows: _sum_row(step(block.histories) for block in read(rows)), BLOCK_SCHEMA
        )
        if min(width, self.views // VIEWS_PER_TASK) > SUMS_COLLECTED:
            sums = sums.repartition(SUMS_COLLECTED).mapInArrow(lambda rows: _sum_row(loaded(rows)), BLOCK_SCHEMA)
        return reduce(_add, collect(sums))

    @cached_property
    def sample(self) -> Block:
        """About SAMPLE_VIEWS views of whole visitors, in random order."""
        share = SAMPLE_VIEWS / self.size.capped_views

        def draw(block: Block) -> Block:
            drawn = block.take(np.flatnonzero(block.draws < share))
            return replace(drawn, histories=drawn.histories.latest(SAMPLE_VIEWS_A_VISITOR))

        parts = self.gather(draw)
        sample = Block(
            pa.concat_arrays([part.visitors for part in parts]),
            np.concatenate([part.draws for part in parts]),
            Histories.concatenate([part.histories for part in parts]),
        )
        return sample.take(np.argsort(sample.draws))


@contextmanager
def open_corpus(
    lake: Lake,
    sessions: Callable[[list[str]], Stream],
    views: int,
    vocabulary: Vocabulary | Callable[[Stream], Vocabulary],
    end: dt.datetime | None = None,
    since: float = -np.inf,
) -> Iterator[Corpus]:
    """The sessions, of about so many views, cut off at `end`. `sessions` reads at least the columns that it is given.

    `vocabulary` may be a function of the rows (page, visitors), which count those who first viewed it after `since`.
    """
    parts = tasks_for(lake.spark, views, VIEWS_PER_TASK)
    homes = partial(_range_of, bounds=_bounds(sessions(["visitor"]), views, parts))
    by_visitor = sessions(SESSION_COLUMNS).map(lambda rows: rows.select(SESSION_COLUMNS)).shuffled(parts, homes)
    named = by_visitor.apply(partial(_name_task, end=end.timestamp() if end else None), BLOCK_SCHEMA)
    with ExitStack() as stack:
        if callable(vocabulary):
            named = stack.enter_context(lake.kept(named))
            by_page = Stream(named, partial(_page_visitors, since=since)).shuffled_by(
                "page", ceil(views / VIEWS_PER_PAGE_TASK)
            )
            vocabulary = vocabulary(by_page.map(partial(grouped, keys=["page"], visitors="sum")))
        numbered = named.mapInArrow(partial(_number_task, vocabulary=vocabulary), BLOCK_SCHEMA)
        yield Corpus(stack.enter_context(lake.kept(numbered)), vocabulary, views)


def view_count(sessions: Stream) -> int:
    return sum(sessions.gather(lambda tables: sum(len(pc.list_flatten(rows["dwell"])) for rows in tables)))


def _bounds(sessions: Stream, views: int, parts: int) -> pa.StringArray:
    """The ids that cut the sessions into about equal parts."""
    if parts == 1:
        return pa.array([], pa.string())
    step = max(1, views // (parts * SAMPLED_A_PART))
    drawn = sessions.gather(lambda tables: [rows["visitor"].take(np.arange(0, len(rows), step)) for rows in tables])
    ids = pa.chunked_array([chunk for task in drawn for part in task for chunk in part.chunks], pa.string()).sort()
    return ids.take(np.arange(1, parts if len(ids) else 0) * len(ids) // parts).combine_chunks()


def _range_of(sessions: pa.Table, bounds: pa.StringArray) -> np.ndarray:
    width = min(pc.max(pc.binary_length(bounds)).as_py(), LONGEST_BOUND)

    def fixed(ids: pa.Array) -> np.ndarray:
        padded = pc.ascii_rpad(ids, width, "\0").cast(pa.binary())
        return np.frombuffer(pc.binary_slice(padded, 0, width).buffers()[2], f"S{width}", len(ids))

    return np.searchsorted(fixed(bounds), fixed(sessions["visitor"].combine_chunks()))


def block_of(sessions: pa.Table) -> tuple[Block, pa.StringArray]:
    """The block of these sessions, and the names that its page numbers stand for."""
    sessions = sessions.sort_by([("visitor", "ascending"), ("start", "ascending")]).combine_chunks()
    visitors = pc.dictionary_encode(sessions["visitor"].chunk(0))
    visitor_offsets = run_offsets(run_starts(visitors.indices.to_numpy()))
    lengths = pc.list_value_length(sessions["pages"]).to_numpy()
    offsets = offsets_of(lengths)

    pages = pc.dictionary_encode(sessions["pages"].chunk(0).flatten())
    referrers = pc.dictionary_encode(sessions["referrers"].chunk(0).flatten())
    names = pc.unique(pa.concat_arrays([pages.dictionary, referrers.dictionary]))
    referrer_numbers = pc.index_in(referrers.dictionary, names).take(referrers.indices).fill_null(UNKNOWN)

    dwell = sessions["dwell"].chunk(0).flatten().fill_null(NO_DWELL).to_numpy()
    # In whole microseconds, so that a view's time does not depend on the sessions before it.
    stays = np.rint(np.maximum(dwell, 0) * 1e6).astype(np.int64)
    elapsed = np.cumsum(stays) - stays
    starts = sessions["start"].cast(pa.int64()).to_numpy()
    histories = Histories(
        np.array(pages.indices, np.int32),
        (elapsed + np.repeat(starts - elapsed[offsets[:-1]], lengths)) / 1e6,
        dwell.astype(np.float32),
        np.array(referrer_numbers, np.int32),
        offsets,
        visitor_offsets,
    )
    return Block(visitors.dictionary, (hashes(visitors.dictionary) >> 11) / 2.0**53, histories), names


def _name_task(tables: Tables, end: float | None) -> Iterator[pa.RecordBatch]:
    for block, names in map(block_of, tables):
        block = block if end is None else block.before(end)
        if np.diff(block.histories.view_offsets).max(initial=0) > VISITOR_VIEWS:
            block = replace(block, histories=block.histories.latest(VISITOR_VIEWS))
        yield block_row(dump((block, names)))


def _page_visitors(batches: Iterator[pa.RecordBatch], since: float) -> Tables:
    for block, names in loaded(batches):
        views = block.histories
        # The last bit marks a later view, so a visitor's earlier views of a page sort first.
        pairs = np.sort((views.view_visitors << 32 | views.pages) << 1 | (views.times > since))
        firsts = pairs[run_starts(pairs >> 1) & (pairs & 1 == 1)]
        visitors = np.bincount(firsts >> 1 & 0xFFFFFFFF, minlength=len(names))
        yield pa.table({"page": names, "visitors": visitors}).filter(visitors > 0)


def _number_task(batches: Iterator[pa.RecordBatch], vocabulary: Vocabulary) -> Iterator[pa.RecordBatch]:
    for block, names in loaded(batches):
        yield block_row(dump(replace(block, histories=block.histories.renumbered(vocabulary.numbers(names)))))


def _blocks(rows: Iterable[pa.RecordBatch], moment: float | None) -> Iterator[Block]:
    return (block if moment is None else block.before(moment) for block in loaded(rows))


def _size(block: Block) -> Size:
    histories = block.histories
    capped = int(np.minimum(np.diff(histories.view_offsets), SAMPLE_VIEWS_A_VISITOR).sum())
    last_view = float(histories.times.max(initial=-np.inf))
    return Size(histories.n_views, histories.n_sessions, histories.n_visitors, capped, last_view)


def _add(left: Arrays, right: Arrays) -> Arrays:
    return tuple(a + b for a, b in zip(left, right, strict=True))


def _sum_row(terms: Iterator[Arrays]) -> Iterator[pa.RecordBatch]:
    if (first := next(terms, None)) is not None:
        yield block_row(dump(reduce(_add, terms, tuple(first))))
