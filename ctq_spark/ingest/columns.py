"""Which of a table's columns, or a JSON object's keys, hold what."""

import difflib
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache

from ctq_spark.errors import UserError
from ctq_spark.ingest.settings import InputSettings

PARAMETERS = "event_params"
"""GA4's list of {key, value}. Its entries are read as if they were the keys of an object."""

# Best first. Case and punctuation do not matter.
_USUAL_NAMES = {
    "visitor": """visitor visitor_id user_pseudo_id user_id userId user uid customer_id member_id domain_userid
        anonymous_id anonymousId distinct_id client_id clientId fullVisitorId cookie_id device_id network_userid
        user.id user_name username session_id sessionId""",
    "time": """derived_tstamp event_timestamp timestamp time_iso8601 msec time_local time @timestamp ts datetime
        date_time event_time eventTime event_datetime time_utc timestamp_utc timestamp_ms event_ts viewed_at
        occurred_at visit_time request_timestamp collector_tstamp EdgeStartTimestamp StartUTC created_at received_at""",
    "date": "date event_date day",
    "page": """request_uri request.uri page_location event_params.page_location page_url pageUrl url full_url
        request_url context.page.url properties.url properties.$current_url current_url page.url url.original
        httpRequest.requestUrl ClientRequestURI RequestPath page page_path pagePath path uri cs_uri_stem page_urlpath
        url.path properties.path item_id itemId item product_id article_id content_id page_id sku""",
    "request": "request request_line",
    "query": "args query_string request_query request_args cs_uri_query page_urlquery url.query",
    "logged_query": "query",
    "referrer": """referrer referer http_referer http_referrer page_referrer event_params.page_referrer referrer_url
        request.headers.Referer context.page.referrer properties.referrer properties.$referrer httpRequest.referer
        ClientRequestReferer request_Referer cs(Referer) http.request.referrer requestHeaders.Referer""",
    "host": """http_host request.host host hostname vhost server_name page_urlhost ClientRequestHost RequestHost
        x-host-header cs-host url.domain""",
    "address": """request.client_ip request.remote_ip request.remote_addr remote_addr remote_address remote_ip
        client_ip clientIp ip ip_address c-ip remote_host ClientHost httpRequest.remoteIp client.ip source.ip""",
    "forwarded": """http_x_forwarded_for x_forwarded_for x_forward_for forwarded_for xff http_cf_connecting_ip
        http_x_real_ip request.headers.X-Forwarded-For requestHeaders.X-Forwarded-For request_X-Forwarded-For""",
    "user": "remote_user auth_user cs-username ClientUsername",
    "agent": """http_user_agent user_agent useragent request.headers.User-Agent agent ua context.userAgent
        httpRequest.userAgent ClientRequestUserAgent request_User-Agent cs(User-Agent) user_agent.original
        requestHeaders.User-Agent""",
    "cookie": "http_cookie cookie cookies request.headers.Cookie requestHeaders.Cookie cs(Cookie)",
    "method": """request_method request.method method http_method verb cs-method httpRequest.requestMethod
        ClientRequestMethod RequestMethod http.request.method""",
    "status": """status status_code http_status response_status response_code response sc-status httpRequest.status
        EdgeResponseStatus DownstreamStatus http.response.status_code""",
    "content_type": """sent_http_content_type resp_headers.Content-Type response_content_type content_type
        sc-content-type EdgeResponseContentType""",
    "purpose": """http_sec_purpose http_purpose http_x_moz sec_purpose purpose request.headers.Sec-Purpose
        request.headers.Purpose""",
    "scheme": "scheme request_scheme",
    "event": "event event_name event_type eventType eventName",
    "type": "type action",
    "event_id": "event_id eventId message_id messageId insert_id",
}
USUAL = {column: tuple(names.split()) for column, names in _USUAL_NAMES.items()}
_WITHOUT_QUERY = {"path", "uri", "csuristem", "urlpath"}
_NAME = re.compile(r"[^\W\d][\w ()@$-]{0,40}")


class MissingColumnError(UserError):
    """The visitor, time or page is not among the columns."""


def fold(name: str) -> str:
    """A name without its case and punctuation."""
    return re.sub(r"[\W_]", "", name.casefold())


_FOLDED = {column: tuple(dict.fromkeys(map(fold, names))) for column, names in USUAL.items()}


@dataclass(frozen=True)
class Columns:
    """For each raw column, the source's names for it. In each row, the first that has a value gives it."""

    names: dict[str, tuple[str, ...]]
    exported: bool


def choose_columns(names: Sequence[str], settings: InputSettings) -> Columns:
    """Match a source's columns by the settings and the usual names, or raise MissingColumnError."""
    found = dict(_by_usual_names(tuple(names)))
    caddy = any(name.startswith("request.") for name in found.get("address", ()))
    if not found.keys() & {"visitor", "address"} and found.keys() & {"status", "method"} and "host" in names:
        # Older tools call the client "host", as the common log format does.
        found["address"] = found.pop("host")
    is_log = "status" in found and bool(found.keys() & {"address", "forwarded"})
    # In an export, "query" is what someone searched for.
    queries = found.pop("logged_query", ())
    if is_log:
        found["query"] = found.get("query", ()) + queries
        # A server's session id lets its holder in, so it is stored only if input.visitor asks for it.
        ids = [name for name in found.get("visitor", ()) if fold(name) != "sessionid"]
        users = tuple(name for name in ids if caddy or fold(name) in ("user", "username"))
        found["user"] = found.get("user", ()) + users
        found |= {"visitor": tuple(name for name in ids if name not in users), "type": (), "event_id": ()}
    if "request" in found and all(fold(name) in _WITHOUT_QUERY for name in found.get("page", ())):
        found["page"] = ()
    else:
        found["request"] = found.get("request", ()) if "method" not in found and is_log else ()
    # A second time column may mean something else, such as when the row was loaded.
    times = found.get("time", ())
    found["time"] = times[:1] + tuple(name for name in times[1:] if fold(name) == "collectortstamp")
    _apply_settings(found, names, settings, is_log)
    if not found.get("time"):
        found["time"] = found.pop("date", ())[:1]
    found = {column: chosen for column, chosen in found.items() if chosen}
    exported = "visitor" in found and not is_log
    if exported:
        found = {column: chosen for column, chosen in found.items() if column not in ("address", "forwarded", "user")}
    needs = {"visitor": {"visitor", "address", "forwarded", "user"}, "time": {"time"}, "page": {"page", "request"}}
    if lacking := [key for key, sources in needs.items() if not sources & found.keys()]:
        keys = " and ".join(f"input.{key}" for key in lacking)
        raise MissingColumnError(f"no {' or '.join(lacking)} column was found{_listing(names)}. Set {keys}.")
    return Columns(found, exported)


@lru_cache(64)
def _by_usual_names(names: tuple[str, ...]) -> dict[str, tuple[str, ...]]:
    spelled: dict[str, list[str]] = {}
    for name in dict.fromkeys(names):
        spelled.setdefault(fold(name), []).append(name)
    found = {column: tuple(name for key in keys for name in spelled.get(key, ())) for column, keys in _FOLDED.items()}
    return {column: chosen for column, chosen in found.items() if chosen}


def _apply_settings(
    found: dict[str, tuple[str, ...]], names: Sequence[str], settings: InputSettings, is_log: bool
) -> None:
    fixed = {"visitor": settings.visitor, "time": settings.time, "page": settings.page}
    for column, wanted in (*fixed.items(), *settings.columns.items()):
        if wanted is None:
            continue
        spellings = (fold(wanted), "eventparams" + fold(wanted), "cookie" + fold(wanted))
        match = [wanted] if wanted in names else [name for name in names if fold(name) in spellings]
        if not wanted or match:
            found[column] = tuple(match[:1]) if wanted else ()
            found |= {"type": ()} if column == "event" else {"request": ()} if column == "page" else {}
        elif not is_log:
            # A run may mix an export that needs these settings with server logs that do not.
            key = f"input.{column}" if column in fixed else f"input.columns.{column}"
            close = difflib.get_close_matches(wanted, _presentable(names), 1)
            advice = f"Did you mean {close[0]!r}?" if close else "Name one of them."
            raise MissingColumnError(f"{key} is {wanted!r}, but there is no such column{_listing(names)}. {advice}")


def _presentable(names: Iterable[str]) -> list[str]:
    """A file with no header offers its first row as names, and that may hold an address or an agent."""
    return [name for name in names if _NAME.fullmatch(name)]


def _listing(names: Sequence[str]) -> str:
    shown = _presentable(names)
    if len(shown) <= sum("." not in name for name in names) / 2:
        return " (is the header row missing?)"
    return f" among {', '.join(shown[:12])}{', ...' if len(shown) > 12 else ''}"
