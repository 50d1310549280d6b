"""The pages' popularity and the predictors' count tables, summed on Spark."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import pairwise
from math import ceil
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ctq_spark.blocks import BLOCK_SCHEMA, block_row, dump, loaded
from ctq_spark.core.counts import CountTable, added, joined, summed, tabulate
from ctq_spark.core.segments import Segments
from ctq_spark.distribute import collect
from ctq_spark.predictors.base import Count, Predictor, Site
from ctq_spark.predictors.popular import popularity
from ctq_spark.predictors.registry import predictor_class
from ctq_spark.predictors.settings import PredictorSettings
from ctq_spark.predictors.tallies import decayed
from ctq_spark.store.lake import each
from ctq_spark.training.corpus import Block, Corpus

VIEWS_PER_SHARD = 1_000_000
ROOM = 2
"""The tables of an update's views are this many times as large, since a light entry there may add to a heavy one."""


class Sums(NamedTuple):
    """All that a run counted."""

    now: float
    popularity: np.ndarray
    """float64 [pages]: time-decayed views."""
    tables: dict[str, CountTable]

    def beyond(self, models: Iterable[Predictor], settings: PredictorSettings) -> tuple[Any, ...]:
        """What has to be stored beside these models."""
        held = _held(models, settings)
        return self.now, self.popularity, {name: table for name, table in self.tables.items() if name not in held}

    @staticmethod
    def restored(stored: tuple[Any, ...], models: Iterable[Predictor], settings: PredictorSettings) -> "Sums":
        now, views, tables = stored
        return Sums(now, views, tables | _held(models, settings))


def _held(models: Iterable[Predictor], settings: PredictorSettings) -> dict[str, CountTable]:
    return {name: table for model in models for name, table in model.held_counts(settings).items()}


def count_site(
    corpus: Corpus, segments: Segments, names: Sequence[str], settings: PredictorSettings, earlier: Sums | None = None
) -> tuple[Site, Sums]:
    """What these models learn from. With `earlier`, only the views after its last are counted, and added to it."""
    counts = {count.name: count for name in names for count in predictor_class(name).counts(settings)}
    now, since, pages = corpus.size.last_view, earlier.now if earlier else -np.inf, len(corpus.vocabulary)
    half_life = settings.half_life_days
    [views] = corpus.total(lambda histories: (popularity(histories, now, pages, half_life, since),))
    if earlier:
        views[: len(earlier.popularity)] += earlier.popularity * decayed(np.array([since]), now, half_life)
    site = Site(corpus.vocabulary, now, views / (views.sum() or 1), segments)
    if not earlier:
        return site, Sums(now, views, count_tables(corpus, counts, site))

    later = {
        name: Count(name, partial(count.entries, since=since), ROOM * count.per_row, ROOM * count.limit)
        for name, count in counts.items()
    }
    tables = count_tables(corpus, later, site)

    def updated(count: Count) -> tuple[str, CountTable]:
        aged = earlier.tables[count.name].aged(now - since, count.half_lives)
        return count.name, added([aged, tables[count.name]], count.per_row).capped(count.limit)

    return site, Sums(now, views, dict(each(updated, counts.values())))


def count_tables(corpus: Corpus, by_name: Mapping[str, Count], site: Site) -> dict[str, CountTable]:
    """Each count's table, pruned to its limits.

    The keys are dealt into shards, whose number follows from the data alone, so the partitioning cannot change what is
    pruned.
    """
    if not by_name:
        return {}
    shards = ceil(corpus.views / VIEWS_PER_SHARD)
    parts = corpus.each(
        partial(_deal, counts=by_name, site=site, shards=shards), "block binary, name string, shard int"
    )

    def tabulate_shard(rows: pa.Table) -> pa.Table:
        count = by_name[rows["name"][0].as_py()]
        # Twice a shard's share of the limit leaves the driver room to keep the heaviest of all.
        table = tabulate(list(loaded(rows.to_batches())), count.per_row).capped(2 * count.limit // shards)
        return pa.table(block_row(dump((count.name, table))))

    tables = defaultdict(list)
    grouped = parts.repartition(2 * shards, "name", "shard").groupBy("name", "shard")
    for name, table in collect(grouped.applyInArrow(tabulate_shard, BLOCK_SCHEMA)):
        tables[name].append(table)
    return {name: joined(tables[name]).capped(count.limit) for name, count in by_name.items()}


def _deal(block: Block, counts: Mapping[str, Count], site: Site, shards: int) -> Iterator[pa.RecordBatch]:
    def home(keys: np.ndarray) -> np.ndarray:
        return (keys * 0x5851F42D4C957F2D >> 33) % shards

    for name, count in counts.items():
        sums = summed([count.entries(block.histories, site)], home)
        for shard, rows in enumerate(pairwise(np.searchsorted(home(sums.keys), np.arange(shards + 1)))):
            yield block_row(dump(sums.entries(*rows)), name=pa.array([name]), shard=pa.array([shard], pa.int32()))
