"""Spark datetime patterns, compiled to steps that the time kernel follows."""

import re
import zoneinfo
from functools import lru_cache

# A step is (operation, a, b). For a number, a and b are its fewest and most digits.
YEAR, MONTH, DAY, HOUR, MINUTE, SECOND, DAY_OF_YEAR, SHORT_YEAR, FRACTION = range(9)
LITERAL, SPACE, MONTH_NAME, WORD, HALF_DAY, OFFSET, OPTIONAL, CLOSE, EPOCH, END = range(9, 19)

Step = tuple[int, int, int]

_TOKEN = re.compile(r"'(?:[^']|'')*'|([A-Za-z])\1*|.", re.DOTALL)
_NUMBERS = {"M": MONTH, "L": MONTH, "d": DAY, "H": HOUR, "h": HOUR, "K": HOUR, "m": MINUTE, "s": SECOND}
_TEXTS = {"E": WORD, "a": HALF_DAY} | dict.fromkeys("XxZOzV", OFFSET)
_OFFSET = re.compile(r"(?:UTC|GMT|Z)?(?:([+-])(0?\d|1[0-8])(?::?([0-5]\d))?)?")


@lru_cache(256)
def compile_pattern(pattern: str) -> tuple[Step, ...]:
    """The steps of a pattern, or ValueError. An optional section's step holds the distance to its close."""
    if "%" in pattern:
        raise ValueError(f"{pattern!r} is a strftime format; write a Spark pattern, such as dd/MM/yyyy HH:mm:ss")
    steps: list[Step] = []
    opened: list[int] = []
    for token in (match[0] for match in _TOKEN.finditer(pattern)):
        if token == "[":
            opened.append(len(steps))
            steps.append((OPTIONAL, 0, 0))
        elif token == "]" and opened:
            start = opened.pop()
            steps[start] = (OPTIONAL, len(steps) - start, 0)
            steps.append((CLOSE, 0, 0))
        elif token in ("]", "'") or len(opened) > 4:
            raise ValueError(f"{pattern!r} has an unmatched quote or bracket; write a literal bracket as '['")
        elif token.isascii() and token.isalpha():
            steps.append(_field(token, pattern))
        else:
            text = (token[1:-1].replace("''", "'") or "'") if token[0] == "'" else token
            steps += [(SPACE, 0, 0) if byte == 32 else (LITERAL, byte, 0) for byte in text.encode()]
    operations = {step[0] for step in steps}
    if opened:
        raise ValueError(f"{pattern!r} has an unmatched bracket; write a literal bracket as '['")
    if not operations & {DAY, DAY_OF_YEAR}:
        raise ValueError(f"{pattern!r} has no day; write a Spark pattern, such as dd/MM/yyyy HH:mm:ss")
    _check_letters(pattern, [step[0] for step in steps])
    return (*steps, (END, 0, 0))


def _check_letters(pattern: str, operations: list[int]) -> None:
    """Letters in the wrong case give wrong times rather than no times."""
    repeated = any(operations.count(part) > 1 for part in (MONTH, MINUTE))
    whole_seconds_as_fraction = FRACTION in operations and SECOND not in operations
    if repeated or whole_seconds_as_fraction or (DAY_OF_YEAR in operations and MONTH in operations):
        raise ValueError(f"{pattern!r} mixes up letters: MM is the month, dd the day, mm the minute, ss the second")


def _field(token: str, pattern: str) -> Step:
    letter, count = token[0], len(token)
    if letter in "yu":
        return (SHORT_YEAR, 2, 2) if count == 2 else (YEAR, 4, 4)
    if letter in "ML" and count >= 3:
        return MONTH_NAME, 0, 0
    if letter in _NUMBERS:
        return _NUMBERS[letter], 1, 2
    if letter in "DS":
        return (DAY_OF_YEAR, 1, 3) if letter == "D" else (FRACTION, 1, 9)
    if letter in _TEXTS:
        return _TEXTS[letter], 0, 0
    raise ValueError(f"{token!r} in {pattern!r} is not supported; use y M d D H h m s S a E X Z, and quote other text")


def names_month(pattern: str) -> bool:
    """Whether times in this pattern say their year and month."""
    operations = {step[0] for step in compile_pattern(pattern)}
    return bool(operations & {YEAR, SHORT_YEAR}) and bool(operations & {MONTH, MONTH_NAME, DAY_OF_YEAR})


def fixed_offset(zone: str) -> int | None:
    """Seconds ahead of UTC, or None for a named zone. Raises ValueError for anything else."""
    if zone and (offset := _OFFSET.fullmatch(zone)):
        return (-1 if offset[1] == "-" else 1) * (int(offset[2] or 0) * 3600 + int(offset[3] or 0) * 60)
    try:
        zoneinfo.ZoneInfo(zone)
    except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
        raise ValueError(f"{zone!r} is no time zone; use a name such as Europe/Berlin, or -04:00") from None
    return None
