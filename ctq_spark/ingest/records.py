"""A block of lines on its way to page views, and the account of those that leave it."""

import re
from collections import Counter
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from ctq_spark.ingest.account import MAX_REJECTED, Account
from ctq_spark.ingest.spans import Spans

PLACEHOLDERS = pa.array([b"", b"(not set)", *b'- "" null NULL None NaN nan undefined #N/A N/A <NA>'.split()])
"""What tools write where they have no id or page."""
_QUERY = re.compile("[?#;].*", re.DOTALL)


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
        self.count(self._remove(leaving), kind)

    def count(self, rows: np.ndarray, kind: str) -> None:
        """Enter these rows of the block in the account as filtered."""
        if len(rows):
            self.account.filtered[kind] += len(rows)
            if self.account.examples is not None and "page" in self:
                # Queries may hold secrets, so only their presence shows.
                urls = self.columns["page"][rows].to_list()
                paths = [
                    _QUERY.sub("?...", url.decode(errors="replace")) for url in urls if url.startswith((b"/", b"http"))
                ]
                if paths:
                    self.account.examples.setdefault(kind, Counter()).update(paths)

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

    def forget_empty(self, keep: tuple[str, ...]) -> None:
        """A column that no row of the block has costs nothing further."""
        self.columns = {name: spans for name, spans in self.columns.items() if name in keep or spans.ends.any()}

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


@dataclass(frozen=True)
class Aligned:
    """Values that stay aligned with the records while rows leave."""

    codes: np.ndarray
    """For each row of the whole block, the number of its value."""
    values: pa.Array

    @classmethod
    def of(cls, records: Records, values: pa.Array, codes: np.ndarray | None = None) -> Self:
        """From a value, or the number of a value, for each row that is still in."""
        whole = np.zeros(len(records.positions), np.int32)
        whole[records.rows] = np.arange(len(records)) if codes is None else codes
        return cls(whole, values)

    def at(self, records: Records) -> pa.Array:
        """The value of each row that is still in."""
        return self.values.take(self.codes[records.rows])

    def each(self, records: Records, answers: np.ndarray) -> np.ndarray:
        """An answer for each value, as one for each row that is still in."""
        return answers[self.codes[records.rows]]
