"""An output folder, read by delta-rs with no JVM."""

from collections.abc import Sequence
from functools import reduce
from operator import and_
from typing import Any

import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.fs as pafs
from deltalake import DeltaTable

from ctq_spark.errors import UserError
from ctq_spark.ingest.files import filesystem
from ctq_spark.store.location import absolute, is_delta_folder, is_schema
from ctq_spark.store.state import State
from ctq_spark.store.tables import Tables


class Folder(Tables):
    def __init__(self, where: str, state: str | None = None) -> None:
        if is_schema(where):
            raise UserError(
                f"{where} is no folder here. Named tables need Spark: `ctq export --output {where} --to FOLDER` "
                "writes a folder that can be read without it."
            )
        self.where = absolute(where)
        self._files, self._root = filesystem(self.where)
        self._state = State(absolute(state or where))

    @property
    def state(self) -> State:
        return self._state

    def exists(self, table: str) -> bool:
        return is_delta_folder(f"{self.where}/{table}")

    def dataset(self, table: str) -> ds.FileSystemDataset:
        """The table as it is now. delta-rs lists the files, and Arrow's own file system reads them."""
        files = pafs.SubTreeFileSystem(f"{self._root}/{table}", self._files)
        return DeltaTable(f"{self.where}/{table}").to_pyarrow_dataset(filesystem=files)

    def select(self, table: str, columns: Sequence[str] | None = None, **equal: Any) -> pa.Table:
        tests = [ds.field(name) == value for name, value in equal.items()]
        return self.dataset(table).to_table(columns and list(columns), reduce(and_, tests) if tests else None)
