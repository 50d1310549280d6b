"""From a URL to the name of its page."""

import re
from functools import lru_cache

from ctq_spark.ingest.patterns import matches, wildcards
from ctq_spark.ingest.settings import PageSettings

__all__ = ["PageNamer", "matches", "normalise_page"]

# Printable ASCII that no rule changes: not # % ( ; ? or a backslash, and in a query not & = @ either.
_PATH_CHARACTER = r"[!\"$&')-.0-:<->@-\[\]-~]"
_QUERY_CHARACTER = r"[!\"$'-:<>A-\[\]-~]"
_PLAIN_PATH = rf"/(?:{_PATH_CHARACTER}(?:/|{_PATH_CHARACTER})*)?"
_PLAIN_PARAMETER = f"{_QUERY_CHARACTER}+={_QUERY_CHARACTER}*"
PLAIN = rf"^{_PLAIN_PATH}(?:\?{_PLAIN_PARAMETER}(?:&{_PLAIN_PARAMETER})*)?$"
"""A target that only the names of its parameters could change, or a query that holds SUSPECT."""
SUSPECT = "eyJ|(?i:[?&](?:code|ticket)=)"
_is_plain = re.compile(_PLAIN_PATH).fullmatch
_URL = re.compile(r"(?:[A-Za-z][A-Za-z0-9+.-]*:)?//([^/?#]*)(.*)", re.DOTALL)
_HOST_AND_PATH = re.compile(r"((?:[a-z0-9-]+\.)+[a-z]{2,}(?::\d+)?)(/.*)", re.DOTALL)
_RELATIVE = re.compile(r"[^ ?]*\?.*=", re.DOTALL)
_BARE_ADDRESS = re.compile(r"\[.*|[\d.]*(:\d*)?|.*:.*:.*")
_HOST_NAME = re.compile(r"[^\W_][\w.-]{0,252}")
_SESSION_IN_PATH = re.compile(r";(?:jsessionid|phpsessid|sessionid|sid)=[^/;]*|/\((?:[A-Z]\([\w-]+\))+\)(?=/)", re.I)
_PATH_PARAMETER = re.compile(r";([\w.-]+)=[^/;]*")
_ESCAPES = re.compile(r"(?:%[0-9A-Fa-f]{2})+")
_UNRESERVED = re.compile(r"[A-Za-z0-9._~-]|[^\x00-\x9f\udc80-\udcff]")
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\udc80-\udcff]|(?<=^/)\\")
_SECRET_VALUE = re.compile(r"[\w.+-](?:@|%(?:25)*40)[\w-]+\.[A-Za-z]|eyJ[\w-]{8,}\.|^(?i:code|ticket)=.{20}")
# Names within a value that is itself a URL, however often it was escaped, and the last part of `user[token]`.
_NESTED_NAMES = re.compile(r"(?:[?;\[]|%(?:25)*(?:3F|26|3B|5B))([\w.-]+)(?:\]|%(?:25)*5D)?(?:=|%(?:25)*3D)", re.I)


class PageNamer:
    """The rules of one `PageSettings`, prepared for many URLs."""

    def __init__(self, settings: PageSettings) -> None:
        secret = "|".join(map(wildcards, settings.secret_parameters))
        dropped = settings.tracking_parameters + settings.secret_parameters + settings.drop_parameters
        self._only_listed = settings.keep_parameters is not None
        listed = "|".join(map(wildcards, dropped if settings.keep_parameters is None else settings.keep_parameters))
        self._is_secret = lru_cache(4096)(re.compile(secret, re.I).fullmatch)
        self._is_listed = lru_cache(4096)(re.compile(listed, re.I).fullmatch)
        self._aliases = {_bare(alias): _bare(site) for alias, site in settings.host_aliases.items()}

    def host(self, authority: str) -> str | None:
        """The site that a host names, or None for a bare address or no host at all."""
        host = _bare(authority)
        host = self._aliases.get(host, host)
        return None if _BARE_ADDRESS.fullmatch(host) or not _HOST_NAME.fullmatch(host) else host

    def split(self, url: str) -> tuple[str | None, str]:
        """The site and the page of a URL or path. Anything else is an item id, and stays as it is."""
        if absolute := _URL.match(url) or _HOST_AND_PATH.match(url):
            return self.host(absolute[1]), self.path(absolute[2])
        return None, self.path(url) if url.startswith("/") or _RELATIVE.match(url) else url

    def path(self, target: str) -> str:
        """The page for what follows the host in a URL."""
        # Two leading slashes, or a slash and a backslash, would make a link to another site.
        target = "/" + target.partition("#")[0].lstrip("/")
        if "%" in target:
            target = _ESCAPES.sub(_decode, target)
        path, _, query = target.partition("?")
        if ";" in path or "(" in path:
            path = _PATH_PARAMETER.sub(lambda found: "" if self._is_secret(found[1]) else found[0], path)
            path = "/" + _SESSION_IN_PATH.sub("", path).lstrip("/")
        parameters = [parameter.partition("=") for parameter in query.replace("&amp;", "&").split("&") if parameter]
        kept = [parts for parts in parameters if self._keeps(parts[0]) and not self._hides_secret("".join(parts))]
        if len(kept) > 1:
            kept = _without_login_codes(kept)
        kept.sort(key=lambda parts: parts[0])
        return _UNPRINTABLE.sub(_encode, f"{path}?{'&'.join(map(''.join, kept))}" if kept else path)

    def _keeps(self, name: str) -> bool:
        """Whether a query parameter of this name tells pages apart."""
        return bool(self._is_listed(name)) == self._only_listed

    def _hides_secret(self, parameter: str) -> bool:
        return bool(_SECRET_VALUE.search(parameter)) or any(map(self._is_secret, _NESTED_NAMES.findall(parameter)))


def _without_login_codes(parameters: list[tuple[str, str, str]]) -> list[tuple[str, str, str]]:
    """`code` and `state` are ordinary names alone, but together they are an OAuth callback's secrets."""
    others = [parts for parts in parameters if parts[0] not in ("code", "state")]
    return others if {"code", "state"} <= {parts[0] for parts in parameters} else parameters


def _bare(authority: str) -> str:
    host = authority.strip().rpartition("@")[2].lower().removeprefix("https://").removeprefix("http://").rstrip("/")
    if host.count(":") == 1:
        host = host.partition(":")[0]
    return host.rstrip(".").removeprefix("www.")


def _decode(escapes: re.Match[str]) -> str:
    parts, at = [], 0
    for character in bytes.fromhex(escapes[0].replace("%", "")).decode(errors="surrogateescape"):
        width = 3 * len(character.encode(errors="surrogateescape"))
        parts.append(character if _UNRESERVED.match(character) else escapes[0][at : at + width])
        at += width
    return "".join(parts)


def _encode(character: re.Match[str]) -> str:
    return "".join(f"%{byte:02X}" for byte in character[0].encode(errors="surrogateescape"))


def is_absolute(url: str) -> bool:
    """Whether a URL names its host."""
    return bool(_URL.match(url))


def is_host(text: str) -> bool:
    """Whether text before a slash is a host, as in exports that write `shop.example/cart`."""
    return "/" not in text and bool(_HOST_AND_PATH.match(text + "/"))


_namers: dict[int, tuple[PageSettings, PageNamer]] = {}


def namer(settings: PageSettings) -> PageNamer:
    """The prepared rules. They are remembered by identity, since hashing the settings costs more than a URL."""
    known = _namers.get(id(settings))
    if known is None:
        if len(_namers) >= 16:
            _namers.clear()
        known = _namers[id(settings)] = settings, PageNamer(settings)
    return known[1]


def normalise_page(url: str, settings: PageSettings, main_host: str | None) -> str:
    """The page that ingest stores for this URL, path or item id: `/path`, or `//host/path` on another site."""
    if _is_plain(url):
        return url
    rules = namer(settings)
    host, page = rules.split(url.strip())
    return page if host is None or main_host is None or host == rules.host(main_host) else f"//{host}{page}"
