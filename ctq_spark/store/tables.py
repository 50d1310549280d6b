"""Reading an output's tables into memory."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from ctq_spark.store.state import State


class Tables(ABC):
    """`Lake` reads through Spark, and `Folder` without it."""

    where: str

    @property
    @abstractmethod
    def state(self) -> State:
        """The folder of what is no table: the key, the lease and the report."""

    @abstractmethod
    def exists(self, table: str) -> bool: ...

    @abstractmethod
    def select(self, table: str, columns: Sequence[str] | None = None, **equal: Any) -> pa.Table:
        """The rows whose columns have these values."""

    def records(self, table: str, columns: Sequence[str] | None = None, **equal: Any) -> list[dict[str, Any]]:
        """The same as dictionaries; none if the table is not there yet."""
        if not self.exists(table):
            return []
        rows = self.select(table, columns, **equal)
        maps = [field.name for field in rows.schema if pa.types.is_map(field.type)]
        return [row | {name: dict(row[name]) for name in maps} for row in rows.to_pylist()]
