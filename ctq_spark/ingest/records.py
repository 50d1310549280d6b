"""A block of lines on its way to page views, and the account of those that leave it."""

import numpy as np
import pyarrow as pa

from ctq_spark.ingest.account import MAX_REJECTED, Account
from ctq_spark.ingest.spans import Spans


class Records:
    """Raw columns over a whole block. Indexing by name gives a column's values for the rows that are still in."""

    def __init__(self, positions: np.ndarray, account: Account) -> None:
        account.lines += len(positions)
        self.account = account
        self.positions = positions
        self.rows = np.arange(len(positions))
        self.columns: dict[str, Spans] = {}
        self.instants: pa.Array | None = None
        """The times, if the source holds them as timestamps."""
        self.counted = np.zeros(len(positions), bool)
        """Rows that are already in the account, and stay in only as news that a page is gone."""
        self.escaped = np.zeros(len(positions), bool)
        """Rows that hold a backslash."""
        self.open = np.zeros(len(positions), bool)
        """The file's last row, if it has no line end."""

    def __len__(self) -> int:
        return len(self.rows)

    def __contains__(self, column: str) -> bool:
        return column in self.columns

    def __getitem__(self, column: str) -> Spans:
        whole = self.columns[column]
        return whole if len(whole) == len(self) else whole[self.rows]

    def drop(self, leaving: np.ndarray, kind: str) -> None:
        """Filter out rows, given as a mask over those that are still in."""
        if count := len(self._remove(leaving)):
            self.account.filtered[kind] += count

    def reject(self, leaving: np.ndarray, reason: str) -> None:
        """Take out rows as unreadable."""
        if len(rows := self._remove(leaving)):
            self.account.reject(self.positions[rows[:MAX_REJECTED]].tolist(), len(rows), reason)

    def table(self, columns: list[str]) -> np.ndarray:
        """Add empty columns over the block's text, for a splitter to fill: int32 [2 * columns, rows] of bounds."""
        lines = self.columns["line"]
        table = np.zeros((2 * len(columns), len(lines)), np.int32)
        for slot, column in enumerate(columns):
            self.columns[column] = Spans(lines.data, table[2 * slot], table[2 * slot + 1])
        return table

    def unescape(self, columns: list[str]) -> None:
        """Undo backslash escapes in these columns."""
        if len(rows := self.rows[self.escaped[self.rows]]):
            for column in columns:
                self.columns[column].unescape(rows)

    def _remove(self, leaving: np.ndarray) -> np.ndarray:
        if not leaving.any():
            return self.rows[:0]
        gone, self.rows = self.rows.compress(leaving), self.rows.compress(~leaving)
        return gone[~self.counted[gone]]
