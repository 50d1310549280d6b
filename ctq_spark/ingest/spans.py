"""A column of text that points into the block it was read from."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctq_spark.core.jit import kernel
from ctq_spark.ingest.scan import (
    BACKSLASH,
    DASH,
    PADDING,
    byte,
    copy_lanes,
    digest,
    find,
    origin,
    padded,
    prefetch,
    put,
    same,
    wide,
)


@dataclass(frozen=True)
class Spans:
    """Value i is `data[starts[i]:ends[i]]`. `data` comes from `padded`, and the bounds are int32."""

    data: np.ndarray
    starts: np.ndarray
    ends: np.ndarray

    @classmethod
    def of(cls, texts: pa.Array) -> "Spans":
        """A copy of an Arrow string or binary array, with nulls as empty values."""
        texts = texts.cast(pa.binary())
        texts = texts.fill_null(b"") if texts.null_count else texts
        offsets = np.frombuffer(texts.buffers()[1], np.int32, len(texts) + 1, 4 * texts.offset)
        size = int(offsets[-1] - offsets[0])
        data = padded(size)
        data[:size] = np.frombuffer(texts.buffers()[2] or b"", np.uint8, size, offsets[0])
        return cls(data, offsets[:-1] - offsets[0], offsets[1:] - offsets[0])

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, rows: np.ndarray | slice) -> "Spans":
        if isinstance(rows, slice):
            return Spans(self.data, self.starts[rows], self.ends[rows])
        # Several times quicker than indexing by a mask.
        rows = np.flatnonzero(rows) if rows.dtype == bool else rows
        return Spans(self.data, self.starts.take(rows), self.ends.take(rows))

    def begins(self, character: bytes) -> np.ndarray:
        """Whether each value begins with this byte."""
        return (self.ends > self.starts) & (self.data.take(self.starts) == character[0])

    def missing(self) -> np.ndarray:
        """Whether each value is empty or a dash."""
        lengths = self.ends - self.starts
        absent, single = lengths == 0, np.flatnonzero(lengths == 1)
        absent[single] = self.data[self.starts[single]] == DASH
        return absent

    def cut(self, characters: bytes) -> tuple["Spans", "Spans"]:
        """Each value before, and from, the first of up to three bytes."""
        at = _locate(self.data, self.starts, self.ends, False, *(characters * 3)[:3])
        return Spans(self.data, self.starts, at), Spans(self.data, at, self.ends)

    def from_last(self, characters: bytes) -> "Spans":
        """Each value from the last of up to three bytes, or empty."""
        return Spans(self.data, _locate(self.data, self.starts, self.ends, True, *(characters * 3)[:3]), self.ends)

    def blanked(self, chosen: np.ndarray) -> "Spans":
        """With the chosen values empty."""
        return Spans(self.data, self.starts, np.where(chosen, self.starts, self.ends))

    def skip(self, count: int) -> "Spans":
        """Each value without its first bytes."""
        return Spans(self.data, np.minimum(self.starts + count, self.ends), self.ends)

    def where(self, chosen: np.ndarray, other: "Spans") -> "Spans":
        """These values where chosen, and elsewhere those of another column of the same block."""
        return Spans(self.data, np.where(chosen, self.starts, other.starts), np.where(chosen, self.ends, other.ends))

    def joined(self, separator: bytes, other: "Spans") -> "Spans":
        """Each value, the separator and the other column's value."""
        return Spans.of(pc.binary_join_element_wise(self.to_arrow(), other.to_arrow(), separator))

    def to_arrow(self) -> pa.Array:
        """A binary array, which no longer depends on the block."""
        offsets = np.zeros(len(self) + 1, np.int32)
        np.cumsum(self.ends - self.starts, out=offsets[1:])
        text = padded(offsets[-1])
        _gather(self.data, self.starts, offsets, text)
        return pa.Array.from_buffers(pa.binary(), len(self), [None, pa.py_buffer(offsets), pa.py_buffer(text)])

    def to_list(self) -> list[bytes]:
        """The values as bytes."""
        text = self.data.data
        return [bytes(text[start:end]) for start, end in zip(self.starts.tolist(), self.ends.tolist(), strict=True)]

    def hashes(self) -> np.ndarray:
        """An int64 for each value, the same in every process."""
        codes, seen = self._encode()
        return seen[codes, 0]

    def distinct(self) -> tuple[np.ndarray, "Spans"]:
        """For each value its number among the distinct values, and those."""
        codes, seen = self._encode()
        return codes, Spans(self.data, seen[:, 1].astype(np.int32), seen[:, 2].astype(np.int32))

    def _encode(self) -> tuple[np.ndarray, np.ndarray]:
        codes, seen = np.empty(len(self), np.int32), np.empty((len(self), 3), np.int64)
        table = np.empty(2 << len(self).bit_length(), np.int32)
        return codes, seen[: _distinct(self.data, self.starts, self.ends, codes, seen, table)]

    def judge(self, rule: Callable[[bytes], Any], dtype: type = bool) -> np.ndarray:
        """A rule's answer for every value, asking once for each distinct one."""
        codes, values = self.distinct()
        return np.array([rule(value) for value in values.to_list()], dtype).take(codes)

    def unescape(self, rows: np.ndarray) -> None:
        """Undo a server's or JSON's backslash escapes in these rows, within the block."""
        _unescape(self.data, self.starts, self.ends, rows)


def combinations(columns: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """For columns of int32 codes: each row's number among the distinct rows, and where those first occur."""
    width, count = 4 * len(columns), len(columns[0])
    data, starts = padded(width * count), np.arange(0, width * count, width, dtype=np.int32)
    np.stack(columns, axis=1, out=data[: width * count].view(np.int32).reshape(count, len(columns)))
    numbers, distinct = Spans(data, starts, starts + width).distinct()
    return numbers, distinct.starts // width


def rewrite(values: pa.Array, chosen: np.ndarray, rule: Callable[[Any], Any]) -> pa.Array:
    """The array with a Python rule applied to the few values that need it."""
    if not chosen.any():
        return values
    mask = pa.array(chosen)
    return pc.replace_with_mask(values, mask, pa.array(map(rule, values.filter(mask).to_pylist()), values.type))


@kernel
def _locate(data: np.ndarray, starts: np.ndarray, ends: np.ndarray, last: bool, a: int, b: int, c: int) -> np.ndarray:
    base, found = origin(data), np.empty(len(starts), np.int32)
    for row in range(len(starts)):
        start, at, end = base + starts[row], base + ends[row] - 1, base + ends[row]
        if last:
            while at >= start and byte(at) != a and byte(at) != b and byte(at) != c:
                at -= 1
            found[row] = (at if at >= start else end) - base
        else:
            prefetch(base + starts[row + 12 if row + 12 < len(starts) else row])
            found[row] = find(start, end, a, b, c) - base
    return found


@kernel
def _gather(data: np.ndarray, starts: np.ndarray, offsets: np.ndarray, text: np.ndarray) -> None:
    for row in range(len(starts)):
        source, target, end = origin(data) + starts[row], origin(text) + offsets[row], origin(text) + offsets[row + 1]
        while target < end:
            copy_lanes(source, target)
            source, target = source + PADDING, target + PADDING


@kernel
def _distinct(
    data: np.ndarray, starts: np.ndarray, ends: np.ndarray, codes: np.ndarray, seen: np.ndarray, table: np.ndarray
) -> int:
    """Fills `codes`, and `seen` with (hash, start, end) of each distinct value. Returns their number."""
    base, count, size, last = origin(data), 0, 0, len(starts) - 1
    for row in range(len(starts)):
        # The table grows with the distinct values, so that it stays in the cache when they are few.
        if 4 * count >= size and size < len(table):
            size = 8 * size if size else 256
            size = size if size < len(table) else len(table)
            for slot in range(size):
                table[slot] = -1
            for code in range(count):
                slot = seen[code, 0] & (size - 1)
                while table[slot] >= 0:
                    slot = (slot + 1) & (size - 1)
                table[slot] = code
        ahead = row + 12 if row + 12 < last else last
        prefetch(base + starts[ahead])
        prefetch(base + ends[ahead])
        start, end = base + starts[row], base + ends[row]
        if row and ends[row - 1] - starts[row - 1] == end - start and same(base + starts[row - 1], start, end - start):
            codes[row] = codes[row - 1]
            continue
        hashed = digest(wide(0), start, end, wide(0))
        slot = hashed & (size - 1)
        while True:
            code = table[slot]
            if code < 0:
                table[slot] = codes[row] = count
                seen[count, 0], seen[count, 1], seen[count, 2] = hashed, starts[row], ends[row]
                count += 1
                break
            alike = seen[code, 0] == hashed and seen[code, 2] - seen[code, 1] == end - start
            if alike and same(base + seen[code, 1], start, end - start):
                codes[row] = code
                break
            slot = (slot + 1) & (size - 1)
    return count


@kernel
def _hexadecimal(at: int, stop: int, end: int) -> int:
    value = 0
    if stop > end:
        return -1
    while at < stop:
        digit = byte(at)
        if 48 <= digit <= 57:
            value = 16 * value + digit - 48
        elif 97 <= digit | 32 <= 102:
            value = 16 * value + (digit | 32) - 87
        else:
            return -1
        at += 1
    return value


_LETTER_ESCAPES = np.zeros(256, np.uint8)
_LETTER_ESCAPES[list(b'"\\/bfnrtv')] = list(b'"\\/\b\f\n\r\t\v')


@kernel
def _unescape(data: np.ndarray, starts: np.ndarray, ends: np.ndarray, rows: np.ndarray) -> None:
    base = origin(data)
    for row in rows:
        end = base + ends[row]
        at = out = find(base + starts[row], end, BACKSLASH, BACKSLASH, BACKSLASH)
        while at < end:
            letter = byte(at + 1) if byte(at) == BACKSLASH and at + 1 < end else 0
            width = 4 if letter == 120 else 6 if letter == 117 else 0  # \xHH and \uHHHH
            code = _hexadecimal(at + 2, at + width, end) if width else -1
            if _LETTER_ESCAPES[letter]:
                out, at = put(out, _LETTER_ESCAPES[letter]), at + 2
            elif code < 0:
                out, at = put(out, byte(at)), at + 1
            elif width == 4 or code < 128:
                out, at = put(out, code), at + width
            else:
                at += 6
                low = _hexadecimal(at + 2, at + 6, end) if byte(at) == BACKSLASH else -1
                if code >> 10 == 0x36 and low >> 10 == 0x37:
                    code, at = 0x10000 + ((code & 1023) << 10 | low & 1023), at + 6
                tail = 1 if code < 0x800 else 2 if code < 0x10000 else 3
                out = put(out, 0xFF80 >> tail | code >> 6 * tail)
                while tail:
                    tail -= 1
                    out = put(out, 128 | code >> 6 * tail & 63)
        ends[row] = out - base
