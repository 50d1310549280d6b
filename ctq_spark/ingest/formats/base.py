"""What a format provides: a way to recognise a file, and to split its lines into raw columns."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np
import pyarrow.compute as pc

from ctq_spark.errors import UserError
from ctq_spark.ingest.account import Account
from ctq_spark.ingest.columns import fold
from ctq_spark.ingest.lines import Framing, loaded
from ctq_spark.ingest.records import Records
from ctq_spark.ingest.settings import InputSettings
from ctq_spark.ingest.spans import Spans
from ctq_spark.ingest.times import Clock, choose_clock

_MAX_DIRECTIVE = 1 << 14
_ROUNDED = re.compile(rb"\d[.,]\d+E\+\d\d")
_SEGMENT_CALLS = {"track", "identify", "screen"}
_TIME_OF_DAY = re.compile(rb"\d{1,2}:\d\d(?::\d\d(?:[.,]\d+)?)?(?:\W*[AaPp][Mm])?\s*(?:Z|UTC|[+-][\d:]+)?")


@dataclass(frozen=True)
class Head:
    """The first whole lines of a file."""

    text: bytes
    offset: int
    framing: Framing
    truncated: bool = False

    def records(self, separator: int = 0) -> Records:
        """A fresh copy of the lines, for a format to try itself on."""
        framing, data = replace(self.framing, separator=separator), loaded(self.text)
        return framing.records(data, framing.split(data, 0, len(self.text), True), self.offset, Account())

    @cached_property
    def lines(self) -> list[tuple[int, bytes]]:
        """The position and text of the first lines that are not blank."""
        records = self.records()
        return list(zip(records.positions[records.rows[:200]].tolist(), records["line"][:200].to_list(), strict=True))


@dataclass(frozen=True, kw_only=True)
class Format:
    """What the page-view rules need to know about a source's raw columns."""

    name: str
    exported: bool = False
    """It has its own visitor ids, and is no log of requests."""
    strict: bool = False
    """Its requests and statuses were written by a server, so one that is malformed is no view."""
    clock: Clock = Clock()  # noqa: RUF009
    zone: str | None = None
    """The zone that the format prescribes, whatever input.timezone says."""
    time_pattern: str | None = None
    agent_escape: str | None = None
    """How the format hides spaces in a user agent: "+", or "%" in CloudFront's, which escapes URLs too."""
    separate_date: bool = False
    event_columns: tuple[str, ...] = ("event",)

    def sources(self) -> Mapping[str, Sequence[str]]:
        """The file's own names for each raw column, where it has a choice of names."""
        return {}

    def describe(self) -> str:
        """Which columns are read as what."""
        return "; ".join(f"{column} = {', '.join(names[:3])}" for column, names in self.sources().items())

    def times(self, records: Records) -> Spans:
        """The text of each row's time."""
        if not self.separate_date:
            return records["time"]
        dates, times = records["date"], records["time"]
        # Patterns take a tab for a space, so neighbouring fields of a log need no copy.
        if self.strict and np.array_equal(dates.ends + 1, times.starts):
            return Spans(dates.data, dates.starts, times.ends)
        return dates.joined(b" ", times)

    def urls(self, logged: Spans) -> Spans:
        """The URLs as the browsers sent them."""
        if self.agent_escape != "%":
            return logged
        return Spans.of(pc.replace_substring(logged.to_arrow(), "%25", "%"))

    def fitted(self, sample: Records, settings: InputSettings) -> Self:
        """This format, with what only the values of its first rows can tell."""
        for column in ("visitor", "page"):
            if self.exported and any(map(_ROUNDED.fullmatch, _values(sample, column))):
                raise UserError(
                    f"a spreadsheet has rounded its {column} ids to numbers such as 1.23E+15. "
                    "Export it again, with that column as text."
                )
        fitted = replace(self, event_columns=self._event_columns(sample, settings))
        if "csuseragent" in map(fold, self.sources().get("agent", ())):
            # A W3C log keeps its escapes when it is delivered as JSON or Parquet, or copied to a table.
            agents = b"".join(_values(sample, "agent"))
            fitted = replace(fitted, agent_escape=None if b" " in agents else "%" if b"%20" in agents else "+")
        if sample.instants is not None:
            return replace(fitted, clock=Clock(zone=self.zone or settings.timezone))
        if "date" in sample and any(map(_TIME_OF_DAY.fullmatch, sample["time"][:20].to_list())):
            fitted = replace(fitted, separate_date=True)
        return replace(fitted, clock=choose_clock(fitted.times(sample), settings, self.time_pattern, self.zone))

    def _event_columns(self, sample: Records, settings: InputSettings) -> tuple[str, ...]:
        """A "type", an "action" or a log's "event" can name many things, so it counts only if seen to name events."""
        known = set(map(fold, settings.page_events)) | _SEGMENT_CALLS

        def names_events(column: str) -> bool:
            return any(fold(value.decode(errors="replace")) in known for value in _values(sample, column))

        if "status" not in sample and names_events("type"):
            return "type", "event"
        return ("event",) if self.exported or "event" in settings.columns or names_events("event") else ()


def _values(sample: Records, column: str) -> list[bytes]:
    return sample[column].distinct()[1].to_list() if column in sample else []


@dataclass(frozen=True, kw_only=True)
class TextFormat(Format):
    """A format of lines. To add one, subclass this and list it in `FORMATS`."""

    changes: ClassVar[bytes | None] = None
    """Text that begins a line which changes how the later lines are read."""
    quoted_separator: int = 0
    """The separator of fields that may hold quoted line breaks, if any."""

    @classmethod
    def recognise(cls, head: Head, settings: InputSettings) -> Self | None:
        """The format of a file that begins so, or None if it is not of this kind."""
        raise NotImplementedError

    def parse(self, records: Records) -> Self:
        """Add raw columns to the records, take out the lines that hold none, and return the format for later lines."""
        raise NotImplementedError

    def changed(self, line: bytes) -> Self:
        """The format after a line that begins with `changes`."""
        return self

    def after(self, chunks: Iterator[bytes]) -> Self:
        """The format after these whole lines, which are not otherwise read."""
        latest, unfinished = self, b""
        for chunk in chunks:
            # Looking for one byte is far quicker, and most chunks lack it.
            if self.changes and (self.changes[0] in chunk or self.changes[0] in unfinished):
                lines, _, unfinished = (unfinished[-_MAX_DIRECTIVE:] + chunk).rpartition(b"\n")
                at = len(lines)
                while (at := lines.rfind(self.changes, 0, at)) >= 0:
                    if not lines[lines.rfind(b"\n", 0, at) + 1 : at].strip(b"\0\xef\xbb\xbf"):
                        latest = self.changed(lines[at : at + _MAX_DIRECTIVE].partition(b"\n")[0])
                        break
            else:
                unfinished = b""
        return latest
