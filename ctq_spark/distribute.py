"""Spreading work over Spark's tasks, with only what Spark Connect offers too."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from itertools import chain
from math import ceil
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from ctq_spark.blocks import BLOCK_SCHEMA, block_row, dump, loaded
from ctq_spark.store.schemas import RARELY_REPEATED

Item = TypeVar("Item")
Result = TypeVar("Result")
Batches = Iterable[pa.RecordBatch]

ASSUMED_CORES = 16


def cores(spark: SparkSession) -> int:
    try:
        return max(2, spark.sparkContext.defaultParallelism)
    except PySparkException:
        # Spark Connect does not tell.
        return ASSUMED_CORES


@contextmanager
def fitted(spark: SparkSession) -> Iterator[None]:
    """For the length of a job, Spark and Delta are set up for its tables, wherever the user has not chosen."""
    wanted = {
        # VACUUM lists a table in 10,000 tasks by default, and every read replays the log in 50.
        "spark.sql.sources.parallelPartitionDiscovery.parallelism": str(cores(spark)),
        "spark.databricks.delta.snapshotPartitions": "1",
        # With a file open for each day, a task need not sort its rows by day.
        "spark.sql.maxConcurrentOutputFileWriters": "64",
        "spark.sql.parquet.outputTimestampType": "TIMESTAMP_MICROS",
        **{f"parquet.enable.dictionary#{column}": "false" for column in RARELY_REPEATED},
    }
    changed = []
    for key, value in wanted.items():
        # Serverless compute lets few settings be read or changed.
        with suppress(PySparkException):
            if spark.conf.get(key, None) is None:
                spark.conf.set(key, value)
                changed.append(key)
    try:
        yield
    finally:
        for key in changed:
            spark.conf.unset(key)


def tasks_for(spark: SparkSession, size: int, per_task: int) -> int:
    """Enough tasks for none to exceed `per_task`, in whole waves, but none with under a tenth of that."""
    width = cores(spark)
    return max(1, min(ceil(10 * size / per_task), width * ceil(size / (per_task * width))))


def even_shares(spark: SparkSession, items: Sequence[Item], costs: Sequence[int], per_task: int) -> list[list[Item]]:
    """The items in order, cut into tasks of about equal cost."""
    total, done = sum(costs), 0
    shares: list[list[Item]] = [[] for _ in range(tasks_for(spark, total, per_task))]
    for item, cost in zip(items, costs, strict=True):
        shares[int((done + cost / 2) / total * len(shares))].append(item)
        done += cost
    return [share for share in shares if share]


@lru_cache
def partition_keys(spark: SparkSession, partitions: int) -> list[int]:
    """Numbers that `repartition` sends each to a partition of its own, so that no task gets two shares."""
    if partitions == 1:
        return [0]
    homes = spark.range(0, 64 * partitions, 1, 1).select(F.hash("id")).toArrow()[0].to_numpy() % partitions
    return np.unique(homes, return_index=True)[1].tolist()


def numbered(spark: SparkSession, items: Sequence[Item]) -> tuple[DataFrame, Callable[[Batches], Iterator[Item]]]:
    """Rows that give each item a task, and the way for a task to find its item."""
    rows = spark.range(0, len(items), 1, max(1, len(items)))
    return rows, lambda batches: (items[number] for batch in batches for number in batch["id"].to_pylist())


def for_each(spark: SparkSession, items: Sequence[Item], work: Callable[[Item], Batches], schema: str) -> DataFrame:
    """The rows that `work` gives for each item, one task an item."""
    rows, own = numbered(spark, items)
    return rows.mapInArrow(lambda batches: chain.from_iterable(map(work, own(batches))), schema)


def gather(spark: SparkSession, items: Sequence[Item], work: Callable[[Item], Result]) -> list[Result]:
    """`work(item)` for each item, in order, computed by the workers."""
    rows = for_each(
        spark, list(enumerate(items)), lambda task: [block_row(dump((task[0], work(task[1]))))], BLOCK_SCHEMA
    )
    return [result for _, result in sorted(collect(rows), key=lambda pair: pair[0])]


def collect(blocks: DataFrame) -> list[Any]:
    """The dumped values of these rows, on the driver and in no order."""
    return list(loaded(blocks.select("block").toArrow().to_batches()))
