"""The one syntax for naming sets of pages."""

import re
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc


def search(texts: pa.Array, expression: str) -> np.ndarray:
    """Whether the RE2 expression occurs in each text. False for a null."""
    return pc.match_substring_regex(texts, expression).fill_null(False).to_numpy(zero_copy_only=False)


def wildcards(pattern: str) -> str:
    """A regular expression for text in which only `*` is special."""
    return ".*".join(re.escape(part) for part in pattern.split("*"))


def matches(names: pa.Array, patterns: Sequence[str]) -> np.ndarray:
    """Whether each page matches any pattern.

    A pattern covers the whole page, with or without its query, and `*` is any text. `/path` is that path on every
    site, and `//host/path` or a full URL is on one. After `re:` comes an RE2 expression, which may match anywhere
    in the path and query.
    """
    if not patterns:
        return np.zeros(len(names), bool)
    on_site, on_any = _expressions(tuple(patterns))
    found = search(names, on_site) if on_site else np.zeros(len(names), bool)
    if on_any:
        if pc.any(pc.starts_with(names, "//")).as_py():
            names = pc.replace_substring_regex(names, "^//[^/]*", "", max_replacements=1)
        found = found | search(names, on_any)
    return found


def names_a_site(pattern: str) -> bool:
    """Whether the pattern needs to see the page's host."""
    return pattern.startswith(("//", "http://", "https://", "re:^//"))


@lru_cache(64)
def _expressions(patterns: tuple[str, ...]) -> tuple[str, str]:
    on_site = "|".join(_expression(pattern) for pattern in patterns if names_a_site(pattern))
    return on_site, "|".join(_expression(pattern) for pattern in patterns if not names_a_site(pattern))


def _expression(pattern: str) -> str:
    if pattern.startswith("re:"):
        return f"(?:{pattern[3:]})"
    if names_a_site(pattern):
        host, slash, path = pattern.partition("//")[2].partition("/")
        site = wildcards(host.lower().removeprefix("www.").partition(":")[0]).replace(".*", "[^/]*")
        return rf"^//{site}/{wildcards(path if slash else '*')}(?:\?.*)?$"
    return rf"^{wildcards(pattern)}(?:\?.*)?$"


def check_patterns(patterns: Sequence[str]) -> None:
    """Raise ValueError for a pattern that cannot be used."""
    for pattern in patterns:
        try:
            matches(pa.array(["/"]), [pattern])
        except pa.ArrowInvalid as error:
            raise ValueError(f"{pattern!r} is no valid pattern: {error}") from None
