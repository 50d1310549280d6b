"""From a stream of bytes to blocks of whole records, in bounded memory."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ctq_spark.core.jit import kernel
from ctq_spark.ingest.account import BLANK, CUT, HOLDS_NUL, TOO_LONG, Account, Mark
from ctq_spark.ingest.content import CHECK_BYTES, TruncatedError, fingerprint
from ctq_spark.ingest.records import Records
from ctq_spark.ingest.scan import BACKSLASH, NEWLINE, QUOTE, RETURN, SPACE, byte, find, origin, padded, word
from ctq_spark.ingest.spans import Spans

BLOCK_BYTES = 1 << 24
_BLOCK_LINES = 1 << 17
_BOM = 0xBFBBEF
_HAS_NUL, _HAS_BACKSLASH, _OPEN = 1, 2, 4


@dataclass(frozen=True)
class Framing:
    """How a file is divided into records."""

    limit: int
    """The most bytes in a record."""
    newline: int = NEWLINE
    separator: int = 0
    """If not 0, a quoted field between these may hold line breaks."""

    def split(self, data: np.ndarray, at: int, size: int, final: bool, every_line: bool = False) -> np.ndarray:
        """int32 [4, records]: start, end, where the next begins, and flags."""
        found = np.empty((4, min(size - at, _BLOCK_LINES)), np.int32)
        count = _split(data, at, size, final, every_line, self.newline, self.separator, self.limit, found)
        return found[:, :count]

    def records(self, data: np.ndarray, found: np.ndarray, offset: int, account: Account) -> Records:
        """The split records, less those that no format could read. `offset` is the position of `data`."""
        starts, ends, _, flags = found
        records = Records(starts + np.int64(offset), account)
        records.columns["line"] = Spans(data, starts, ends)
        records.escaped, records.open = flags & _HAS_BACKSLASH > 0, flags & _OPEN > 0
        records.reject(ends - starts > self.limit, TOO_LONG)
        records.drop((starts == ends)[records.rows], BLANK)
        records.reject(flags[records.rows] & _HAS_NUL > 0, HOLDS_NUL)
        return records

    def boundary(self, window: bytes, from_start: bool, least: int) -> int | None:
        """An offset in the window, past `least`, at which a record surely begins.

        Where fields may hold line breaks, the window must begin with the file or `limit` bytes before `least`. No
        record is longer than that, so it is enough that none that could begin on an earlier line reaches the offset.
        """
        data, at, reach = loaded(window), 0 if from_start else window.find(self.newline) + 1, 0
        while (at or from_start) and (found := self.split(data, at, len(window), False, every_line=True)).size:
            ends, after = found[1], found[2]
            reaches = np.maximum(np.maximum.accumulate(ends), reach)
            if len(safe := after[(reaches < after) & (after > least + 1)]):
                return int(safe[0])
            at, reach = int(after[-1]), reaches[-1]
        return None


def loaded(text: bytes) -> np.ndarray:
    """Text where kernels can read it."""
    data = padded(len(text))
    data[: len(text)] = np.frombuffer(text, np.uint8)
    return data


def read_blocks(
    chunks: Iterator[bytes], offset: int, before: bytes, framing: Framing, account: Account, block_bytes: int = 0
) -> Iterator[Records]:
    """Blocks of the content that begins at `offset`, after the bytes `before`. Each is valid until the next.

    Keeps the account's `mark` and `truncated`.
    """
    capacity = (block_bytes or BLOCK_BYTES) + 2 * framing.limit
    data, size, final, skipping = padded(capacity), 0, False, False
    chunk = memoryview(b"")
    account.mark = Mark(offset, fingerprint(before))
    while not final:
        while size < capacity and not final:
            try:
                chunk = chunk or memoryview(next(chunks))
            except (StopIteration, TruncatedError) as stop:
                final, account.truncated = True, isinstance(stop, TruncatedError)
            taken = min(len(chunk), capacity - size)
            data.data[size : size + taken], chunk, size = chunk[:taken], chunk[taken:], size + taken
        at = 0
        while (found := framing.split(data, at, size, final)).size:
            # Splitters rewrite the block, so the mark's bytes are taken first.
            closed = found[2, :-1] if found[3, -1] & _OPEN else found[2]
            if len(closed):
                before = _last_bytes(before, data[at : closed[-1]])
                account.mark = Mark(offset + int(closed[-1]), fingerprint(before))
            at = int(found[2, -1])
            records = framing.records(data, found[:, int(skipping) :], offset, account)
            skipping = False
            if account.truncated:
                records.reject(records.open[records.rows], CUT)
            yield records
        if size - at > framing.limit + 1:
            # NULs before a line are not part of it, however many a truncated log has left.
            rest = data[at:size]
            nuls = 0 if skipping else int(np.argmax(rest > 0)) if rest.any() else len(rest)
            if len(rest) - nuls > framing.limit + 1:
                if not skipping:
                    account.lines += 1
                    account.reject([offset + at + nuls], 1, TOO_LONG)
                skipping, nuls = True, len(rest)
            before, at = _last_bytes(before, rest[:nuls]), at + nuls
        data[: size - at] = data[at:size]
        offset, size = offset + at, size - at


def _last_bytes(before: bytes, following: np.ndarray) -> bytes:
    return (before + following[-CHECK_BYTES:].tobytes())[-CHECK_BYTES:]


@kernel
def closing_quote(at: int, end: int, separator: int) -> int:
    """For the quote at `at`: the one that ends its field, `end` if there is none, or -1 if text follows that one."""
    while True:
        at = find(at + 1, end, QUOTE, QUOTE, QUOTE)
        if at + 1 >= end:
            return at
        if byte(at + 1) != QUOTE:
            break
        at += 1
    after = at + 1
    while after < end and byte(after) == SPACE and separator != SPACE:
        after += 1
    following = byte(after) if after < end else NEWLINE
    return at if following == separator or following == NEWLINE or following == RETURN else -1  # noqa: SIM109


@kernel
def _split(
    data: np.ndarray,
    at: int,
    size: int,
    final: bool,
    every_line: bool,
    newline: int,
    separator: int,
    limit: int,
    found: np.ndarray,
) -> int:
    """With `every_line`, gives the record that would begin on each line, even within another record."""
    base, count, special = origin(data), 0, QUOTE if separator else BACKSLASH
    at, end = base + at, base + size
    while at < end and count < found.shape[1]:
        while at < end and byte(at) == 0:
            at += 1
        if word(at, end - at) & 0xFFFFFF == _BOM:
            at += 3
        start, flags = at, 0
        at = line_end = find(at, end, newline, 0, special)
        if at < end and byte(at) != newline:
            line_end = find(at, end, newline, newline, newline)
        while at < end and byte(at) != newline:
            if byte(at) == 0:
                flags |= _HAS_NUL
            elif not separator:
                flags |= _HAS_BACKSLASH
            else:
                before = at
                while before > start and byte(before - 1) == SPACE:
                    before -= 1
                if (before == start or byte(before - 1) == separator) and at < start + limit:
                    bound = start + limit if start + limit < end else end
                    close = closing_quote(at, bound, separator)
                    if close == end and not final:
                        return count
                    if at < close < bound:
                        flags |= _HAS_NUL if find(at, close, 0, 0, 0) < close else 0
                        at = close
            at = find(at + 1, end, newline, 0, special)
        if at == end:
            if not final:
                return count
            flags |= _OPEN
        # A stray quote must not take the following lines with it into an overlong record.
        if at - start > limit and line_end < at:
            at, flags = line_end, flags & ~_OPEN
        stop = at
        while stop > start and (byte(stop - 1) == RETURN or byte(stop - 1) == SPACE):
            stop -= 1
        at = line_end if every_line else at
        at += at < end
        found[0, count], found[1, count], found[2, count], found[3, count] = start - base, stop - base, at - base, flags
        count += 1
    return count
