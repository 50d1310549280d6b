"""An output's Delta tables, through Spark."""

import datetime as dt
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from operator import call
from typing import Any, TypeVar

import pyarrow as pa
from pyspark.errors import AnalysisException, PySparkException
from pyspark.sql import DataFrame, DataFrameWriter, SparkSession
from pyspark.sql import functions as F

from ctq_spark.errors import UserError
from ctq_spark.ingest.files import filesystem
from ctq_spark.store.folder import Folder
from ctq_spark.store.location import ON_DATABRICKS, absolute, for_hadoop, is_delta_folder, is_schema, names_in
from ctq_spark.store.schemas import TABLES
from ctq_spark.store.state import State
from ctq_spark.store.tables import Tables

Item = TypeVar("Item")
Result = TypeVar("Result")

COMMITS_AT_ONCE = 4
SCRATCH_TABLES = [f"scratch_{number}" for number in range(4)]
# Readers that began before a table was replaced have this long to finish.
OLD_FILES_KEPT = "interval 24 hours"
PROPERTIES = {
    # File statistics would copy visitor ids into the log, where erasing cannot reach them.
    "delta.dataSkippingNumIndexedCols": "0",
    "delta.deletedFileRetentionDuration": OLD_FILES_KEPT,
    "delta.logRetentionDuration": "interval 7 days",
}
# Databricks turns deletion vectors on for new tables, which would lock out other readers.
DATABRICKS_PROPERTIES = {"delta.enableDeletionVectors": "false"}


class Lake(Tables):
    def __init__(self, spark: SparkSession, where: str, state: str | None = None) -> None:
        self.spark = spark
        self.named = is_schema(where)
        self.where = where if self.named else absolute(where)
        self._state_folder = state
        self._state: State | None = None
        self._existing: set[str] = set()
        self._free_scratch = list(SCRATCH_TABLES)

    @property
    def state(self) -> State:
        if self._state is None:
            if self.named:
                self._create_schema()
            self._state = State(absolute(self._state_folder or (self._schema_folder() if self.named else self.where)))
        return self._state

    def address(self, table: str) -> str:
        """The name or URI of one of the output's tables. Any other table's name or URI stands for itself."""
        if "/" in table or "." in table:
            return table
        return f"{self.where}.{table}" if self.named else f"{self.where}/{table}"

    def exists(self, table: str) -> bool:
        if table not in self._existing and self._find(self.address(table)):
            self._existing.add(table)
        return table in self._existing

    def claim(self, tables: Iterable[str]) -> None:
        """Refuse to make a table of a folder that holds other files, since upkeep would take them for debris."""
        for address in (self.address(table) for table in tables):
            if "/" in address and (names := names_in(address)) and "_delta_log" not in names:
                raise UserError(f"{address} holds files that are no Delta table. Choose another place.")

    def read(self, table: str) -> DataFrame:
        address = self.address(table)
        return (
            self.spark.read.format("delta").load(for_hadoop(address)) if "/" in address else self.spark.table(address)
        )

    def select(self, table: str, columns: Sequence[str] | None = None, **equal: Any) -> pa.Table:
        if self.where.startswith("/") and not ON_DATABRICKS:
            # Spark takes a second to open a table, and delta-rs a few milliseconds.
            return Folder(self.where).select(table, columns, **equal)
        rows = self.read(table)
        for name, value in equal.items():
            rows = rows.where(F.col(name) == F.lit(value))
        return rows.select(*(columns or ["*"])).toArrow()

    def frame(self, table: str, rows: pa.Table | Sequence[Mapping[str, Any]]) -> DataFrame:
        """Rows on the driver, in a table's columns."""
        arrow = TABLES[table].arrow
        data = rows.select(arrow.names) if isinstance(rows, pa.Table) else pa.Table.from_pylist(rows, arrow)
        return self.spark.createDataFrame(data.cast(arrow), TABLES[table].columns).coalesce(1)

    def append(self, table: str, rows: DataFrame, **options: str) -> None:
        self._save(table, self._writer(table, rows).options(**options).mode("append"))

    def add(self, table: str, rows: pa.Table | Sequence[Mapping[str, Any]]) -> None:
        self.append(table, self.frame(table, rows))

    def replace(
        self, table: str, rows: DataFrame, where: str | None = None, like: str | None = None, **options: str
    ) -> None:
        """Swap all the rows, or those that meet a SQL condition, in one commit. `like` lends a table its columns."""
        writer = self._writer(table, rows, like).options(**options).mode("overwrite")
        self._save(table, writer.option("replaceWhere", where) if where and self.exists(table) else writer)

    def delete(self, table: str, where: str) -> None:
        if self.exists(table):
            self._sql("DELETE FROM", table, f"WHERE {where}")

    def compact(self, table: str) -> None:
        self._sql("OPTIMIZE", table)

    def vacuum(self, table: str, at_once: bool = False) -> None:
        """Remove the files that the table stopped using a day ago, or all of them."""
        retention = "SET TBLPROPERTIES ('delta.deletedFileRetentionDuration' = '{}')"
        if at_once:
            self._sql("ALTER TABLE", table, retention.format("interval 0 hours"))
        try:
            self._sql("VACUUM", table)
        finally:
            if at_once:
                self._sql("ALTER TABLE", table, retention.format(OLD_FILES_KEPT))

    @contextmanager
    def kept(self, rows: DataFrame) -> Iterator[DataFrame]:
        """The same rows, computed once however often they are used."""
        try:
            cached = rows.persist()
        except PySparkException:
            # Serverless compute has no cache.
            cached = None
        if cached is not None:
            try:
                yield cached
            finally:
                cached.unpersist()
            return
        table = self._free_scratch.pop()
        self._drop(table)
        self._save(table, rows.write.format("delta").options(**PROPERTIES))
        try:
            yield self.read(table)
        finally:
            self._drop(table)
            self._free_scratch.append(table)

    def drop_scratch(self) -> None:
        """Remove what `kept` left behind in a run that died."""
        for table in self._free_scratch:
            self._drop(table)

    def _writer(self, table: str, rows: DataFrame, like: str | None = None) -> DataFrameWriter:
        self.state.check_lease()
        layout = TABLES[like or table]
        columns = [f"CAST(`{name}` AS {kind}) AS `{name}`" for name, kind in layout.types.items()]
        writer = rows.selectExpr(*columns).write.format("delta")
        if not self.exists(table):
            writer = writer.options(**PROPERTIES, **(DATABRICKS_PROPERTIES if ON_DATABRICKS else {}))
        return writer.partitionBy(layout.partition) if layout.partition else writer

    def _save(self, table: str, writer: DataFrameWriter) -> None:
        address = self.address(table)
        writer.save(for_hadoop(address)) if "/" in address else writer.saveAsTable(address)

    def _sql(self, verb: str, table: str, rest: str = "") -> None:
        self.state.check_lease()
        address = self.address(table)
        name = f"delta.`{for_hadoop(address).replace('`', '``')}`" if "/" in address else address
        self.spark.sql(f"{verb} {name} {rest}").collect()

    def _drop(self, table: str) -> None:
        if self.named:
            self._sql("DROP TABLE IF EXISTS", table)
        elif self._find(self.address(table)):
            files, path = filesystem(self.address(table))
            files.delete_dir(path)

    def _find(self, address: str) -> bool:
        return is_delta_folder(address) if "/" in address else self.spark.catalog.tableExists(address)

    def _create_schema(self) -> None:
        try:
            if not self.spark.catalog.databaseExists(self.where):
                self.spark.sql(f"CREATE SCHEMA IF NOT EXISTS {self.where}").collect()
        except AnalysisException as error:
            raise UserError(
                f"The output {self.where} reads as catalog.schema, which Spark cannot create "
                f"({error.getCondition()}). For a folder, write ./{self.where}"
            ) from None

    def _schema_folder(self) -> str:
        location = self.spark.catalog.getDatabase(self.where).locationUri
        if not location:
            raise UserError(
                f"The schema {self.where} has no folder of its own for the key and the report. "
                "Set state to one, such as a volume: state=/Volumes/CATALOG/SCHEMA/ctq"
            )
        return location


def each(work: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Independent work on several tables side by side, since a small commit is mostly waiting."""
    with ThreadPoolExecutor(COMMITS_AT_ONCE) as pool:
        return list(pool.map(work, items))


def together(*writes: Callable[[], object]) -> None:
    each(call, writes)


def sql_texts(values: Iterable[str]) -> str:
    """A SQL list of strings, which stay text whatever they hold."""
    quoted = ("'" + value.replace("\\", "\\\\").replace("'", "\\'") + "'" for value in values)
    return f"({', '.join(quoted)})"


def sql_numbers(values: Iterable[int]) -> str:
    return f"({', '.join(map(str, values))})"


def sql_dates(dates: Iterable[dt.date]) -> str:
    return "(" + ", ".join(f"DATE '{date}'" for date in dates) + ")"


def sql_time(moment: dt.datetime) -> str:
    return f"TIMESTAMP '{moment.isoformat()}'"
