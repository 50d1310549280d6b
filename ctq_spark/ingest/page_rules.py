"""Which requested URLs are pages that the site's owner wants."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctq_spark.ingest.account import NO_PAGE, NOT_UTF8, OTHER_STATUS
from ctq_spark.ingest.formats.base import Format
from ctq_spark.ingest.pages import namer
from ctq_spark.ingest.patterns import matches, names_a_site, search
from ctq_spark.ingest.records import PLACEHOLDERS, Aligned, Records
from ctq_spark.ingest.settings import PageSettings
from ctq_spark.ingest.spans import Spans, combinations
from ctq_spark.ingest.urls import as_text, nulls, site_names, split_urls

ASSET = "static asset"
EXCLUDED = "excluded page"

_UNTYPED, _DOCUMENT, _DATA, _STATIC = range(4)
_MEDIA_TYPES = (
    (re.compile(rb"text/(?:html|plain)|application/xhtml"), _DOCUMENT),
    (re.compile(rb"(?:image|font|audio|video)/|text/css|.*/.*(?:script|font|wasm|octet-stream|pdf|zip)"), _STATIC),
    (re.compile(rb"(?:text|application)/"), _DATA),
)


def drop_plain_assets(records: Records, settings: PageSettings, viewed: np.ndarray) -> None:
    """Most lines of a log ask for assets, and nearly all of those show it before any other rule has had to run."""
    if viewed[records.rows].all():
        return
    codes, urls = records["page"].distinct()
    paths = urls.cut(b"?#")[0]
    static = _have_asset_extension(paths, settings)
    # An item id keeps its extension, and the end of a host name is none.
    rest = paths[static].cut(b"/")[1]
    absolute = rest.skip(1).begins(b"/")
    static[static] = np.where(absolute, rest.skip(2).cut(b"/")[1].begins(b"/"), paths[static].begins(b"/"))
    records.drop(static.take(codes) & ~viewed[records.rows], ASSET)


def keep_pages(
    records: Records, source: Format, settings: PageSettings, viewed: np.ndarray, moved: np.ndarray
) -> tuple[Aligned, Aligned]:
    """Drop whatever is no wanted page, and return the hosts and pages.

    `viewed` and `moved` say which rows of the block are page-view events, and which are permanent redirects.
    """
    codes, distinct = _distinct_urls(records)
    url_hosts, names, is_url, verbatim = split_urls(source.urls(distinct), namer(settings), not source.exported)
    pages = Aligned.of(records, names, codes)
    hosts = _hosts(records, Aligned(pages.codes, url_hosts), source, settings)

    # A redirect to the page's own normal form, or to https, says nothing about the page.
    if (redirects := moved[records.rows]).any():
        detours = ~verbatim[codes] | _is_detour(records, redirects, settings)
        records.drop(redirects & detours, OTHER_STATUS)
    if source.strict:
        records.drop(~pages.each(records, is_url), NO_PAGE)
    elif not is_url.all():
        records.drop(pages.each(records, pc.is_in(names, PLACEHOLDERS).to_numpy(zero_copy_only=False)), NO_PAGE)
    # A server logs the bytes that it was sent. In an export they are text, saved in another encoding.
    texts = as_text(distinct.to_arrow()) if source.exported else names
    records.reject(pages.each(records, nulls(texts)), NOT_UTF8)
    _drop_machine_traffic(records, pages, is_url, viewed, settings)

    for patterns, wanted in ((settings.include, True), (settings.exclude, False)):
        if any(map(names_a_site, patterns)):
            main = pa.scalar(namer(settings).host(settings.main_host or ""), pa.string())
            full = pc.binary_join_element_wise("//", pc.coalesce(hosts.at(records), main), pages.at(records), "")
            records.drop(matches(pc.coalesce(full, pages.at(records)), patterns) != wanted, EXCLUDED)
        elif patterns:
            records.drop(pages.each(records, matches(names, patterns)) != wanted, EXCLUDED)
    return hosts, pages


def _drop_machine_traffic(
    records: Records, pages: Aligned, is_url: np.ndarray, viewed: np.ndarray, settings: PageSettings
) -> None:
    """Assets, feeds and API calls. A page-view event was sent by a page, whatever its URL looks like."""
    if viewed[records.rows].all():
        return
    static = _have_asset_extension(Spans.of(pages.values).cut(b"?")[0], settings)
    service, feeds = np.zeros((2, len(static)), bool)
    # Most URLs are none of these, and one pass over them is enough to see that.
    if (suspect := matches(pages.values, settings.service_files + settings.feeds)).any():
        service[suspect] = matches(pages.values.filter(suspect), settings.service_files)
        # A manual keeps its pages under /api/ too.
        feeds[suspect] = ~service[suspect] & ~search(pages.values.filter(suspect), r"^[^?]*\.html?$")
    records.drop(pages.each(records, (static | service) & is_url) & ~viewed[records.rows], ASSET)

    media = np.full(len(records.positions), _UNTYPED, np.int8)
    if "content_type" in records:
        media[records.rows] = records["content_type"].judge(_media, np.int8)
        media[records.counted] = _UNTYPED
    media[viewed] = _DOCUMENT
    records.drop(media[records.rows] == _STATIC, ASSET)
    by_pattern = pages.each(records, feeds & is_url) & (media[records.rows] == _UNTYPED)
    records.drop(by_pattern | (media[records.rows] == _DATA), "feed or API call")


def _have_asset_extension(paths: Spans, settings: PageSettings) -> np.ndarray:
    listed = {b"." + extension.lstrip(".").lower().encode() for extension in settings.assets}
    endings = paths.from_last(b"./")
    return endings.blanked(~endings.begins(b".")).judge(lambda ending: ending.lower() in listed)


def _media(content_type: bytes) -> int:
    return next((media for pattern, media in _MEDIA_TYPES if pattern.match(content_type.lower())), _UNTYPED)


def _distinct_urls(records: Records) -> tuple[np.ndarray, Spans]:
    """Each row's number among the distinct URLs, and those, with the query if that has a column of its own."""
    codes, urls = records["page"].distinct()
    if "query" not in records:
        return codes, urls
    codes, first = combinations([codes, records["query"].distinct()[0]])
    urls, query = records["page"][first], records["query"][first]
    query, own = query.skip(1).where(query.begins(b"?"), query), urls.cut(b"?")[1]
    joined, lacking = urls.joined(b"?", query), query.missing() | (own.ends > own.starts)
    ends = np.where(lacking, joined.starts + urls.ends - urls.starts, joined.ends)
    return codes, Spans(joined.data, joined.starts, ends)


def _hosts(records: Records, of_urls: Aligned, source: Format, settings: PageSettings) -> Aligned:
    """A server knows which site it answered for. In an export, "host" may be the collector, so the URL comes first."""
    if "host" not in records:
        return of_urls
    logged, own = site_names(records["host"], namer(settings)), of_urls.at(records)
    return Aligned.of(records, pc.coalesce(own, logged) if source.exported else pc.coalesce(logged, own))


def _is_detour(records: Records, redirects: np.ndarray, settings: PageSettings) -> np.ndarray:
    """Whether each redirect was asked of plain http, or of another name of the site."""
    aliases = "".join(f"|{re.escape(alias)}" for alias in settings.host_aliases)
    signs = {"scheme": "^http$", "port": "^80$", "host": rf":80$|^(?:www\.{aliases})"}
    detour = np.zeros(len(records), bool)
    detour[redirects] = search(records["page"][redirects].to_arrow(), rf"(?i)^http://|^https://(?:www\.{aliases})")
    for column in signs.keys() & records.columns.keys():
        detour[redirects] |= search(records[column][redirects].to_arrow(), "(?i)" + signs[column])
    return detour
