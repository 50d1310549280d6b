"""`PageNamer`'s rules for a column of URLs. Those that are already normal never become Python strings."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctq_spark.ingest.pages import PLAIN, SUSPECT, PageNamer, is_absolute, is_host
from ctq_spark.ingest.patterns import search
from ctq_spark.ingest.spans import Spans, combinations, rewrite

_MAX_PLAIN_PARAMETERS = 6


def split_urls(urls: Spans, namer: PageNamer, are_targets: bool) -> tuple[pa.Array, pa.Array, np.ndarray, np.ndarray]:
    """For each URL: its host, its page, whether it is a URL at all, and whether its page is spelled just as it was.

    The page of an item id is itself, or null if it is not UTF-8. In the target of a request, `//` starts a path.
    """
    scheme, rest = urls.cut(b"/")
    absolute = rest.skip(1).begins(b"/") & ((scheme.ends > scheme.starts) | (not are_targets))
    absolute[absolute] = scheme[absolute].judge(_is_scheme)
    authority, target = rest.skip(2).cut(b"/?#")
    if (schemeless := ~absolute & (scheme.ends > scheme.starts) & rest.begins(b"/")).any():
        schemeless[schemeless] = scheme[schemeless].judge(lambda text: is_host(text.decode(errors="replace")))
        authority, target = scheme.where(schemeless, authority), rest.where(schemeless, target)
        absolute |= schemeless
    hosts = site_names(authority.blanked(~absolute), namer)
    target = target.where(absolute, urls)
    is_url = absolute | urls.begins(b"/")
    if not are_targets and not is_url.all():
        # A query makes `reset.php?token=1` a URL, and it may hold a secret.
        after_word = urls[~is_url].cut(b"? ")[1]
        is_url[~is_url] = after_word.begins(b"?") & after_word.cut(b"=")[1].begins(b"=")

    texts = target.to_arrow()
    plain = search(texts, PLAIN)
    query = target.cut(b"?")[1]
    if (asking := plain & (query.ends > query.starts)).any():
        plain[asking] = _names_stay(query[asking], namer) & ~search(query[asking].to_arrow(), SUSPECT)
    pages = rewrite(texts, is_url & ~plain, _page_rule(namer))
    return hosts, as_text(pages), is_url, pc.equal(pages, texts).to_numpy(zero_copy_only=False)


def _names_stay(queries: Spans, namer: PageNamer) -> np.ndarray:
    """Whether the rules keep all of a query's parameters, in their order. They are asked once for each set of names."""
    names: list[Spans] = []
    rest = queries
    while len(names) < _MAX_PLAIN_PARAMETERS and (rest.ends > rest.starts).any():
        parameter, rest = rest.skip(1).cut(b"&")
        names.append(parameter.cut(b"=")[0])
    codes, first = combinations([column.distinct()[0] for column in names])
    rows = zip(*(column[first].to_list() for column in names), strict=True)
    examples = [b"/?" + b"&".join(name + b"=" for name in row if name) for row in rows]
    rule = _page_rule(namer)
    return np.array([rule(example) == example for example in examples])[codes] & (rest.ends == rest.starts)


def site_names(authorities: Spans, namer: PageNamer) -> pa.Array:
    """Each host's site, or null."""
    codes, distinct = authorities.distinct()
    return pa.array(map(_host_rule(namer), distinct.to_list()), pa.string()).take(codes)


def nulls(values: pa.Array) -> np.ndarray:
    """Whether each value is null."""
    return values.is_null().to_numpy(zero_copy_only=False) if values.null_count else np.zeros(len(values), bool)


def as_text(values: pa.Array) -> pa.Array:
    """Binary values as strings, with null for any that is not UTF-8."""
    try:
        return values.cast(pa.string())
    except pa.ArrowInvalid:
        return rewrite(values, search(values, r"[^\x00-\x7f]"), _if_utf8).cast(pa.string())


def _if_utf8(value: bytes) -> bytes | None:
    return value if value.decode(errors="ignore").encode() == value else None


@lru_cache(1024)
def _is_scheme(text: bytes) -> bool:
    return is_absolute(text.decode(errors="replace") + "//")


@lru_cache(4)
def _page_rule(namer: PageNamer) -> Callable[[bytes], bytes]:
    return lru_cache(1 << 16)(lambda target: namer.path(target.decode(errors="surrogateescape")).encode())


@lru_cache(4)
def _host_rule(namer: PageNamer) -> Callable[[bytes], str | None]:
    return lru_cache(1 << 12)(lambda authority: namer.host(authority.decode(errors="replace")))
