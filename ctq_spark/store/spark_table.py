"""A Delta table through Spark's own reader and writer, which reach catalogs and every file system."""

from collections.abc import Collection, Sequence
from functools import partial
from typing import Any

import pyarrow as pa
from pyspark.sql import DataFrame, DataFrameWriter, SparkSession
from pyspark.sql import functions as F

from ctq_spark.store.location import ON_DATABRICKS, for_hadoop
from ctq_spark.store.stored_table import OLD_FILES_KEPT, PROPERTIES, Partitions, StoredTable
from ctq_spark.stream import Stream

# Databricks turns deletion vectors on for new tables, which would lock out other readers.
DATABRICKS_PROPERTIES = {"delta.enableDeletionVectors": "false"}


def read_delta(spark: SparkSession, address: str) -> DataFrame:
    return spark.read.format("delta").load(for_hadoop(address)) if "/" in address else spark.table(address)


def save_delta(writer: DataFrameWriter, address: str) -> None:
    writer = writer.format("delta")
    writer.save(for_hadoop(address)) if "/" in address else writer.saveAsTable(address)


class SparkTable(StoredTable):
    def partitions(self) -> set[Any]:
        values = self._read(None).select(str(self.layout.partition)).distinct()
        return set(values.toArrow()[0].to_pylist())

    def count(self, partitions: Partitions) -> int:
        return self._read(partitions).count()

    def scan(self, columns: Sequence[str], partitions: Partitions) -> Stream:
        return Stream.of(self._read(partitions).select(*columns)).map(partial(self.layout.conform, columns=columns))

    def create(self, rows: Stream | pa.Table) -> None:
        properties = PROPERTIES | (DATABRICKS_PROPERTIES if ON_DATABRICKS else {})
        save_delta(self._writer(rows).options(**properties).mode("append"), self.address)

    def append(self, rows: Stream | pa.Table) -> None:
        save_delta(self._writer(rows).mode("append"), self.address)

    def replace(self, rows: Stream | pa.Table, partitions: Partitions) -> None:
        writer = self._writer(rows).mode("overwrite")
        if partitions is not None:
            writer = writer.option("replaceWhere", f"{self.layout.partition} IN {_sql_texts(partitions)}")
        save_delta(writer, self.address)

    def compact(self) -> None:
        self._sql("OPTIMIZE")

    def vacuum(self, at_once: bool) -> None:
        retention = "SET TBLPROPERTIES ('delta.deletedFileRetentionDuration' = '{}')"
        if at_once:
            self._sql("ALTER TABLE", retention.format("interval 0 hours"))
        try:
            self._sql("VACUUM")
        finally:
            if at_once:
                self._sql("ALTER TABLE", retention.format(OLD_FILES_KEPT))

    def _read(self, partitions: Partitions) -> DataFrame:
        rows = read_delta(self.spark, self.address)
        return rows if partitions is None else rows.where(F.col(str(self.layout.partition)).isin(sorted(partitions)))

    def _writer(self, rows: Stream | pa.Table) -> DataFrameWriter:
        layout = self.layout
        if isinstance(rows, Stream):
            # Spark Connect gives a function's strings a collation, which would lock other readers out of the table.
            plain = (F.col(name).cast(kind).alias(name) for name, kind in layout.types.items())
            frame = rows.map(layout.conform).frame(layout.columns).select(*plain)
        else:
            frame = self.spark.createDataFrame(layout.conform(rows), layout.columns).coalesce(1)
        writer = frame.write
        if layout.group_rows and "visitor" in layout.types:
            # Delta passes on no row-group option, so each group is a file. Spark reads files back in order of size.
            writer = frame.sortWithinPartitions("run_id", "visitor").write.option(
                "maxRecordsPerFile", layout.group_rows
            )
        return writer.partitionBy(layout.partition) if layout.partition else writer

    def _sql(self, verb: str, rest: str = "") -> None:
        name = f"delta.`{for_hadoop(self.address).replace('`', '``')}`" if "/" in self.address else self.address
        self.spark.sql(f"{verb} {name} {rest}").collect()


def _sql_texts(values: Collection[Any]) -> str:
    """A SQL list of strings, which stay text whatever they hold."""
    quoted = ("'" + str(value).replace("\\", "\\\\").replace("'", "\\'") + "'" for value in sorted(values))
    return f"({', '.join(quoted)})"
