"""From a piece of a file, or a table's batches, to page views and their account."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from itertools import accumulate, chain, islice
from typing import cast

import pyarrow as pa
import pyarrow.parquet as pq

from ctq_spark.ingest.account import Account, Mark
from ctq_spark.ingest.columns import PARAMETERS, USUAL, choose_columns, fold
from ctq_spark.ingest.content import CHECK_BYTES, Content, TruncatedError, fingerprint, opened
from ctq_spark.ingest.formats.arrow import Typed, parameter_names
from ctq_spark.ingest.formats.base import TextFormat
from ctq_spark.ingest.formats.parquet import parquet_batches
from ctq_spark.ingest.lines import Framing, read_blocks
from ctq_spark.ingest.probe import Piece, Probe, naming, pieces
from ctq_spark.ingest.records import Records
from ctq_spark.ingest.settings import InputSettings
from ctq_spark.ingest.views import VIEW_SCHEMA, Rules, page_views

__all__ = ["VIEW_SCHEMA", "Rules", "needed_columns", "read_head", "read_piece", "read_rows"]

_BATCH_ROWS = 1 << 17


def read_piece(piece: Piece, rules: Rules) -> Iterator[pa.RecordBatch | Account]:
    """Batches of VIEW_SCHEMA, and then one Account."""
    account, probe = Account(start=piece.start), piece.probe
    with naming(probe.file.uri):
        if isinstance(piece.layout, TextFormat) and probe.content and probe.framing:
            yield from filter(len, _read_text(piece, piece.layout, probe.content, probe.framing, rules, account))
        elif isinstance(piece.layout, Typed):
            yield from filter(len, _read_parquet(piece, piece.layout, rules, account))
    yield account


def read_rows(batches: Iterable[pa.RecordBatch], rules: Rules, name: str) -> Iterator[pa.RecordBatch | Account]:
    """The same for the batches of a table. Positions count the rows that were given."""
    account, layout = Account(start=0), None
    with naming(name):
        for batch in filter(len, batches):
            if layout is None:
                layout = Typed.of("table", batch.schema, rules.input)
                layout = layout.fitted(layout.records(batch, 0, Account()), rules.input)
            if len(views := page_views(layout.records(batch, account.lines, account), layout, rules)):
                yield views
    yield account


def read_head(probe: Probe, rules: Rules, size: int, account: Account) -> list[pa.RecordBatch]:
    """The views in about the first `size` bytes of a file, which are entered in the account."""
    layout, content, framing = probe.layout, probe.content, probe.framing
    if isinstance(layout, TextFormat) and content and framing:
        with closing(content.chunks()) as chunks:
            return list(_text_views(layout, read_blocks(chunks, 0, b"", framing, account, size), rules, 1))
    (piece,) = pieces(probe, None, sum(cost for _, cost in probe.row_groups))
    return list(islice(_read_parquet(piece, cast(Typed, layout), rules, account), 1))


def needed_columns(names: Sequence[str], settings: InputSettings) -> list[str]:
    """Those of a table's top-level columns that `read_rows` may use. Raises UserError if a needed one is missing."""
    given = [name for name in (settings.visitor, settings.time, settings.page, *settings.columns.values()) if name]
    # A name cannot show whether its column is a struct, so any that begins a known dotted name is kept.
    parents = {fold(name) for name in names}
    dotted = [name for name in chain(given, *USUAL.values()) if "." in name and fold(name.split(".")[0]) in parents]
    dotted += parameter_names(settings) if PARAMETERS in names else []
    chosen = {fold(name) for sources in choose_columns([*names, *dotted], settings).names.values() for name in sources}
    chosen |= {fold(name.split(".")[0]) for name in dotted}
    if dotted:
        chosen |= {fold(name) for name in chain(*USUAL.values())}
    return [name for name in names if fold(name) in chosen]


def _read_text(
    piece: Piece, layout: TextFormat, content: Content, framing: Framing, rules: Rules, account: Account
) -> Iterator[pa.RecordBatch]:
    piece.probe.check_unreplaced()
    start, before = piece.start, b""
    with closing(content.chunks(start, piece.end)) as opening, closing(content.chunks()) as again:
        chunks: Iterator[bytes] = opening
        if start:
            before = content.between(start - CHECK_BYTES, start)
        elif piece.resume:
            passed = _Passage(opening, piece.resume.end)
            later = layout.after(iter(passed))
            if passed.matches(piece.resume):
                start, before, layout, chunks = piece.resume.end, passed.last, later, chain([passed.rest], opening)
            else:
                chunks = again
        account.start = start
        yield from _text_views(layout, read_blocks(chunks, start, before, framing, account), rules)


def _text_views(
    layout: TextFormat, blocks: Iterator[Records], rules: Rules, most: int | None = None
) -> Iterator[pa.RecordBatch]:
    for records in islice(blocks, most):
        layout = layout.parse(records)
        if len(records):
            yield page_views(records, layout, rules)


class _Passage:
    """The first bytes of a stream, which an earlier run has read."""

    def __init__(self, chunks: Iterator[bytes], size: int) -> None:
        self._chunks, self._left = chunks, size
        self.last = self.rest = b""

    def __iter__(self) -> Iterator[bytes]:
        try:
            while self._left and (chunk := next(self._chunks, b"")):
                chunk, self.rest = chunk[: self._left], chunk[self._left :]
                self._left, self.last = self._left - len(chunk), (self.last + chunk[-CHECK_BYTES:])[-CHECK_BYTES:]
                yield chunk
        except TruncatedError:
            return

    def matches(self, mark: Mark) -> bool:
        return not self._left and fingerprint(self.last) == mark.check


def _read_parquet(piece: Piece, layout: Typed, rules: Rules, account: Account) -> Iterator[pa.RecordBatch]:
    end = piece.end or 0
    firsts = [0, *accumulate(rows for rows, _ in piece.probe.row_groups)]
    if groups := [index for index, first in enumerate(firsts[:-1]) if piece.start <= first < end]:
        with opened(piece.probe.file) as stream:
            for batch in parquet_batches(pq.ParquetFile(stream), layout, groups, _BATCH_ROWS):
                yield page_views(layout.records(batch, piece.start + account.lines, account), layout, rules)
    account.mark = Mark(end, piece.probe.source)
