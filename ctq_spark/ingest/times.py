"""From the text of a time to UTC."""

import re
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctq_spark.core.jit import kernel
from ctq_spark.errors import UserError
from ctq_spark.ingest import time_patterns as op
from ctq_spark.ingest.scan import DASH, SPACE, byte, origin, same, wide, word
from ctq_spark.ingest.settings import InputSettings
from ctq_spark.ingest.spans import Spans

UNREAD, LOCAL, ZONED = range(3)
"""What reading a time gave: nothing, a wall-clock time, or an instant."""

EPOCH = "epoch"
SERVER = "dd/MMM/yyyy:HH:mm:ss[.S][ X]"
_CLOCK = "[[,][ ][- ]['at ']['T'][_][:]H:mm[:ss[.S][,S]][ ][a][ ][X]]"
_USUAL = (
    SERVER,
    "yyyy-MM-dd'T'HH:mm:ss[.S][X]",
    "yyyy-MM-dd HH:mm:ss[.S][ ][X]",
    EPOCH,
    *(f"yyyy{mark}M{mark}d{_CLOCK}" for mark in "-/."),
    f"[E[,] ]d[.][ ][-][/]MMM[.][,][ ][-][/]yyyy{_CLOCK}",
    f"d[ ][-]MMM[ ][-]yy{_CLOCK}",
    f"MMM[.] d[,] yyyy{_CLOCK}",
    f"E[,] MMM d[,] yyyy{_CLOCK}",
    "E MMM d H:mm:ss[.S] [X ]yyyy",
    f"'['{SERVER}']'",
    "yyyy-MM-dd HH:mm:ss[.S] X E",
    "yyyyMMdd['T'][ ]HH[:]mm[:]ss[.S][X]",
)
_AMBIGUOUS = tuple(
    mark.join(order) + _CLOCK
    for mark in "/.-"
    for order in (("d", "M", "yyyy"), ("M", "d", "yyyy"), ("d", "M", "yy"), ("M", "d", "yy"), ("yy", "M", "d"))
)
_MONTH_NAMES = np.array(
    [int.from_bytes(name, "little") for name in b"jan feb mar apr may jun jul aug sep oct nov dec".split()]
)
_UTC, _GMT, _AM, _PM = (int.from_bytes(name, "little") for name in (b"utc", b"gmt", b"am", b"pm"))
_DAYS_BEFORE = np.array([0, 31, 59, 90, 120, 151, 181, 212, 243, 273, 304, 334, 365])
_SPREADSHEET_NUMBER = re.compile(rb"[2-6]\d{4}[.,]\d+|[\d.,]+E\+\d+")
_PLUS, _POINT, _COLON = b"+.:"


@dataclass(frozen=True)
class Clock:
    """How a file writes its times."""

    patterns: tuple[str, ...] = _USUAL
    zone: str = "UTC"
    month: str | None = None

    def read(self, texts: Spans) -> tuple[np.ndarray, np.ndarray]:
        """Microseconds since 1970 in UTC, and whether each text could be read."""
        micros, kinds = self._parse(texts)
        if self.zone != "UTC":
            micros[kinds == LOCAL] = self.from_local(micros[kinds == LOCAL])
        return micros, kinds != UNREAD

    def from_local(self, micros: np.ndarray) -> np.ndarray:
        """UTC for wall-clock times. An hour that occurs twice is taken as its first, as Spark does."""
        if (offset := op.fixed_offset(self.zone)) is not None:
            return micros - offset * 1_000_000
        local = pa.array(micros, pa.timestamp("us"))
        return pc.assume_timezone(local, self.zone, ambiguous="earliest", nonexistent="latest").cast("int64").to_numpy()

    def _parse(self, texts: Spans) -> tuple[np.ndarray, np.ndarray]:
        year, month = map(int, (self.month or "1970-01").split("-"))
        return _parse(texts.data, texts.starts, texts.ends, _program(self.patterns), year, month)


def choose_clock(sample: Spans, settings: InputSettings, own: str | None = None, zone: str | None = None) -> Clock:
    """The clock for a file whose first times are these. `own` and `zone` are what its format prescribes."""
    zone, given = zone or settings.timezone, tuple(pattern for pattern in (settings.time_format, own) if pattern)

    def understood(patterns: tuple[str, ...], texts: Spans) -> np.ndarray:
        return Clock(patterns, zone, settings.month)._parse(texts)[1] != UNREAD

    sample = sample[~sample.missing()]
    # Trying the file's own spelling first only saves time: no text fits two usual patterns differently.
    first = next((pattern for pattern in _USUAL if understood((pattern,), sample[:8]).any()), SERVER)
    patterns = (*given, first, *_USUAL)
    rest = sample[~understood(patterns, sample)]
    if len(rest) and not given:
        fits = np.array([understood((pattern,), rest) for pattern in _AMBIGUOUS])
        counts = fits.sum(axis=1)
        best = np.flatnonzero(counts == counts.max())
        if counts.max() and len(best) == 1:
            patterns = (_AMBIGUOUS[best[0]], *patterns)
        elif counts.max():
            example = rest[fits[best[0]]].to_list()[0].decode()
            clock = " HH:mm:ss"[: 3 + 3 * min(example.count(":"), 2)] if ":" in example else ""
            clock += " a" if example.lower().endswith("m") else ""
            choices = " or ".join(f'"{_AMBIGUOUS[index].removesuffix(_CLOCK)}{clock}"' for index in best)
            raise UserError(f"the day and month of {example!r} are ambiguous. Set input.time_format to {choices}.")
    if len(sample) and not understood(patterns, sample).any():
        if _SPREADSHEET_NUMBER.fullmatch(sample[:1].to_list()[0]):
            raise UserError(
                "its times are a spreadsheet's numbers. Format that column as date and time, and save again."
            )
        raise UserError(
            "its times are not understood. Set input.time_format to their Spark pattern, such as "
            '"dd.MM.yyyy HH:mm:ss", or input.time to the column that holds both date and time.'
        )
    return Clock(patterns, zone, settings.month)


@lru_cache(256)
def _program(patterns: tuple[str, ...]) -> np.ndarray:
    epoch = ((op.EPOCH, 0, 0), (op.END, 0, 0))
    return np.array([step for text in patterns for step in (epoch if text == EPOCH else op.compile_pattern(text))])


@kernel
def _number(at: int, end: int, most: int) -> tuple[int, int]:
    """The value of up to `most` digits, and where they end."""
    value = 0
    while at < end and most > 0 and 48 <= byte(at) <= 57:
        value, at, most = 10 * value + byte(at) - 48, at + 1, most - 1
    return value, at


@kernel
def _epoch(start: int, end: int) -> int:
    """Microseconds for a number of seconds, milliseconds, microseconds or nanoseconds, or -1."""
    leading, at, digits, whole = 0, start, 0, -1
    while at < end:
        if 48 <= byte(at) <= 57:
            leading, digits = 10 * leading + byte(at) - 48 if digits < 16 else leading, digits + 1
        elif (byte(at) == _POINT or byte(at) == 44) and whole < 0:
            whole = digits
        else:
            break
        at += 1
    whole = digits if whole < 0 else whole
    # A capital E is a spreadsheet's, which has rounded the time away.
    if at < end and byte(at) == 101:
        exponent, at = _number(at + 1 + (byte(at + 1) == _PLUS), end, wide(2))
        whole += exponent
    while digits < 16:
        leading, digits = 10 * leading, digits + 1
    if at != end or leading < 10**15 or whole < 9 or whole > 19 or whole % 3 == 2:
        return -1
    if whole % 3 == 1:
        return leading
    return leading // 10 if whole == 9 or leading >= 5 * 10**15 else -1


@kernel
def _instant(parts: np.ndarray) -> int:
    """Microseconds since 1970 for the parts of a wall-clock time, or -1 if there is no such time."""
    year, month, day = parts[op.YEAR], parts[op.MONTH], parts[op.DAY]
    if parts[op.SHORT_YEAR] >= 0:
        year = parts[op.SHORT_YEAR] + (2000 if parts[op.SHORT_YEAR] < 70 else 1900)
    if year < 1970 or not 1 <= month <= 12 or parts[op.HOUR] > 23 or parts[op.MINUTE] > 59 or parts[op.SECOND] > 60:
        return -1
    leap = year % 4 == 0 and (year % 100 != 0 or year % 400 == 0)
    if not 1 <= day <= _DAYS_BEFORE[month] - _DAYS_BEFORE[month - 1] + (leap and month == 2):
        return -1
    day = parts[op.DAY_OF_YEAR] or day + _DAYS_BEFORE[month - 1] + (leap and month > 2)
    days = 365 * (year - 1970) + (year - 1969) // 4 - (year - 1901) // 100 + (year - 1601) // 400 + day - 1
    return (((days * 24 + parts[op.HOUR]) * 60 + parts[op.MINUTE]) * 60 + parts[op.SECOND]) * 10**6 + parts[op.FRACTION]


@kernel
def _offset(at: int, end: int) -> tuple[int, int]:
    """Minutes ahead of UTC, and where the offset ends, which is -1 if there is none."""
    start, name = at, word(at, end - at) & 0xFFFFFF | 0x202020
    if name == _UTC or name == _GMT:  # noqa: SIM109
        at += 3
    elif at < end and byte(at) | 32 == 122:
        return 0, at + 1
    if at < end and (byte(at) == _PLUS or byte(at) == DASH):
        hours, after = _number(at + 1, end, wide(2))
        minutes, last = _number(after + (after < end and byte(after) == _COLON), end, wide(2))
        valid = after > at + 1 and hours <= 18 and minutes < 60
        return (60 * hours + minutes) * (1 if byte(at) == _PLUS else -1), last if valid else -1
    return 0, at if at > start else -1


@kernel
def _parse(
    data: np.ndarray, starts: np.ndarray, ends: np.ndarray, program: np.ndarray, year: int, month: int
) -> tuple[np.ndarray, np.ndarray]:
    """Follow each pattern of the program until one fits the whole text."""
    base, micros, kinds = origin(data), np.empty(len(starts), np.int64), np.empty(len(starts), np.int32)
    parts, resume = np.empty(op.FRACTION + 1, np.int64), np.empty(16, np.int64)
    for row in range(len(starts)):
        start, end = base + starts[row], base + ends[row]
        if row and ends[row - 1] - starts[row - 1] == end - start and same(base + starts[row - 1], start, end - start):
            micros[row], kinds[row] = micros[row - 1], kinds[row - 1]
            continue
        step, instant, kind = 0, -1, UNREAD
        while step < len(program) and instant < 0:
            for part in range(op.HOUR, op.FRACTION + 1):
                parts[part] = 0
            parts[op.YEAR], parts[op.MONTH], parts[op.DAY], parts[op.SHORT_YEAR] = year, month, 1, -1
            at, depth, ahead, kind = start, 0, 0, LOCAL
            while program[step, 0] != op.END:
                operation, a, after = program[step, 0], program[step, 1], -1
                if operation <= op.FRACTION:
                    value, stop = _number(at, end, program[step, 2])
                    if stop - at >= a:
                        after = stop
                        if operation == op.FRACTION:
                            value = value * 10 ** (9 - (stop - at)) // 1000
                        parts[operation] = value
                elif operation == op.LITERAL:
                    after = at + 1 if at < end and byte(at) == a else -1
                elif operation == op.OPTIONAL:
                    resume[depth], resume[depth + 1], depth, after = at, step + a, depth + 2, at
                elif operation == op.CLOSE:
                    depth, after = depth - 2, at
                elif operation == op.SPACE:
                    # No-break spaces count too: their bytes are all above ASCII.
                    while at < end and (byte(at) <= SPACE or byte(at) > 127):
                        after = at = at + 1
                elif operation == op.OFFSET:
                    ahead, after = _offset(at, end)
                    kind = ZONED if after >= 0 else kind
                elif operation == op.EPOCH:
                    instant, kind = _epoch(at, end), ZONED
                    after = end if instant >= 0 else -1
                else:
                    stop = at
                    while stop < end and 97 <= byte(stop) | 32 <= 122:
                        stop += 1
                    name = word(at, stop - at) & 0xFFFFFF | (0x202020 if stop - at > 2 else 0x2020)
                    if operation == op.WORD and stop > at:
                        after = stop
                    elif operation == op.HALF_DAY and (name == _AM or name == _PM):  # noqa: SIM109
                        parts[op.HOUR], after = parts[op.HOUR] % 12 + 12 * (name == _PM), stop
                    elif operation == op.MONTH_NAME:
                        for index in range(12):
                            if name == _MONTH_NAMES[index]:
                                parts[op.MONTH], after = index + 1, stop
                if after >= 0:
                    at, step = after, step + 1
                elif depth:
                    at, step = resume[depth - 2], resume[depth - 1]
                else:
                    at = -1
                    while program[step, 0] != op.END:
                        step += 1
            step += 1
            if at == end and instant < 0:
                instant = _instant(parts)
                instant -= ahead * 60_000_000 if instant >= 0 else 0
        micros[row], kinds[row] = instant, kind if instant >= 0 else UNREAD
    return micros, kinds
