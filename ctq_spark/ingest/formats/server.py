"""Access logs of Apache, nginx, Tomcat and AWS load balancers."""

import re
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ctq_spark.ingest.account import CUT, MISFIT
from ctq_spark.ingest.columns import fold
from ctq_spark.ingest.formats.base import Head, TextFormat
from ctq_spark.ingest.formats.layouts import split_layouts
from ctq_spark.ingest.log_format import LIST, NAMED, NEXT, QUOTED, TEXT, TOKEN, Field, Layout, compile_log_format
from ctq_spark.ingest.pages import is_host
from ctq_spark.ingest.records import Records
from ctq_spark.ingest.settings import InputSettings
from ctq_spark.ingest.visitors import is_internal, parse_address

_USER = Field("user", TEXT, " [")
_PLAIN = (Field("address", LIST, " - "), _USER)
_VIRTUAL_HOST = (Field("host", TOKEN, " "), *_PLAIN)
_FORWARDED_FIRST = (Field("forwarded", LIST, " "), *_PLAIN)
_FORWARDED_SECOND = (Field("address", TOKEN, " "), Field("forwarded", LIST, " - "), _USER)
_WITH_IDENT = (Field("address", LIST, " "), Field("ident", TOKEN, " "), Field("user", TOKEN, " ["))
_COMMON = (Field("time", TOKEN, '] "'), Field("request", TOKEN, '" '), Field("status"))
_COMBINED = (Field("referrer", QUOTED), Field("agent", QUOTED))
_TRAILING = 12

_COMMON_LINE = re.compile(rb'((?:\S+ ){1,12}?)\[[^\]]+\] "')
_HAS_PORT = re.compile(rb"(?:\]|\.\d+):\d+")
_SERVER_PORT = re.compile(rb"(?:\]|\.\d+):(?:80|443|8080|8443)\b")
_CONTENT_TYPE = re.compile(rb"(?:text|image|application|font)/[\w.+-]+(?:;.*)?")
_BALANCER_LINE = re.compile(rb"((?:https?|h2|grpcs|wss?) )?\d{4}-\d\d-\d\dT\S+Z \S+ \S+:\d+ \S+(?: [-\d.]+){7} \"")


@dataclass(frozen=True, kw_only=True)
class ServerLog(TextFormat):
    """Each line is split by the first of some layouts that fits it."""

    strict: bool = True
    layouts: tuple[Layout, ...]
    complete: int = 0
    """The optional fields that this file's lines have. A last line with fewer is still being written."""

    def parse(self, records: Records) -> Self:
        optional = split_layouts(records, self.layouts)
        cut = records.open[records.rows] & (optional < self.complete)
        records.reject(cut, CUT)
        records.reject(optional[~cut] < 0, MISFIT)
        return self

    def if_fitting(self, head: Head, share: float) -> Self | None:
        """This format, if it fits more than a share of the first lines."""
        optional = split_layouts(head.records(), self.layouts)
        fitting = optional[optional >= 0]
        return replace(self, complete=int(np.median(fitting))) if len(fitting) > share * len(optional) else None


class CustomLog(ServerLog):
    """The layout of input.log_format."""

    @classmethod
    def recognise(cls, head: Head, settings: InputSettings) -> Self | None:
        if not settings.log_format:
            return None
        layout, wanted = compile_log_format(settings.log_format), fold(settings.visitor or "")

        def used(field: Field) -> Field:
            if not (field.column or "").startswith(NAMED):
                return field
            name = fold(str(field.column).removeprefix(NAMED))
            return replace(field, column="visitor" if wanted and wanted in (name, f"cookie{name}") else None)

        layouts = (Layout(tuple(map(used, layout.fields))),)
        return cls(name="custom log", layouts=layouts, time_pattern=layout.time_pattern).if_fitting(head, 0.5)


class CommonLog(ServerLog):
    """The common format and its relatives: combined, with a virtual host, forwarded addresses or trailing fields."""

    @classmethod
    def recognise(cls, head: Head, settings: InputSettings) -> Self | None:
        prefixes = [found[1] for _, line in head.lines if (found := _COMMON_LINE.match(line))]
        if not prefixes:
            return None
        starts = [_PLAIN, _two_part_start(prefixes), _WITH_IDENT]
        extras = tuple(Field(str(index), NEXT) for index in range(_TRAILING))
        sample = head.records()
        optional = split_layouts(sample, tuple(Layout(start + _COMMON + _COMBINED + extras) for start in starts))
        sample.reject(optional < 0, MISFIT)
        sample.rows = sample.rows[:200]
        if not len(sample):
            return None
        ending = _quoted_pair(sample) + _trailing_fields(sample, int(optional.max()) - 2, settings)
        name = "common" if sample["referrer"].ends.max() == 0 else "combined"
        if "host" in sample and not sample["host"].missing().all():
            name, starts = f"{name} with virtual host", [starts[1], starts[0], starts[2]]
        # lighttpd writes the host in place of the ident, and some nginx formats in place of the user.
        renamed = {"ident": None} | {column: "host" for column in ("ident", "user") if _names_sites(sample, column)}
        starts = [
            tuple(replace(field, column=renamed.get(str(field.column), field.column)) for field in start)
            for start in starts
        ]
        return cls(name=name, layouts=tuple(Layout(start + _COMMON + ending) for start in starts)).if_fitting(head, 0)


def _two_part_start(prefixes: list[bytes]) -> tuple[Field, ...]:
    """What two values before the ident are: a virtual host and a client, or a proxy and whom it forwards.

    Three are a virtual host and the latter two.
    """
    split = [prefix.replace(b", ", b",").split() for prefix in prefixes]
    if all(len(parts) == 5 and parts[3] == b"-" and is_host(parts[0].decode(errors="replace")) for parts in split):
        rest = _two_part_start([b" ".join(parts[1:]) for parts in split])
        return (_VIRTUAL_HOST[0], *(_FORWARDED_SECOND if rest is _VIRTUAL_HOST else rest))
    pairs = [parts[:2] for parts in split if len(parts) >= 4 and parts[1] != b"-"]
    if not pairs or any(first != b"-" and (_HAS_PORT.search(first) or not _client(first)) for first, _ in pairs):
        return _VIRTUAL_HOST
    first, second = ({pair[side] for pair in pairs} for side in (0, 1))
    scores = [(b"," in b"".join(side), not all(map(_internal, side)), len(side)) for side in (first, second)]
    return _FORWARDED_FIRST if scores[0] > scores[1] else _FORWARDED_SECOND


def _quoted_pair(sample: Records) -> tuple[Field, ...]:
    first, second = (sum(map(_is_browser, sample[column].to_list())) for column in ("referrer", "agent"))
    return _COMBINED[::-1] if first > second else _COMBINED


def _trailing_fields(sample: Records, count: int, settings: InputSettings) -> tuple[Field, ...]:
    """Name the fields after the user agent by their values. The rules ignore a forwarded value that is no address."""
    fields = []
    clients = len(sample["address"].distinct()[1])
    for index in range(max(count, 1)):
        values = set(sample[str(index)].to_list()) - {b"", b"-"}
        addresses = set(filter(_client, values))
        # The server or its upstream is logged the same way, but has a port or serves many clients. A public proxy
        # can spread one client over many of its own addresses, so there the agents must be many too.
        agents = len(sample["agent"][~sample[str(index)].missing()].distinct()[1])
        if all(map(_internal, addresses)):
            upstream = len(addresses) < clients or any(map(_HAS_PORT.search, values))
        else:
            upstream = len(addresses) < min(clients, agents / 2) or all(map(_SERVER_PORT.search, addresses))
        column = None
        if settings.visitor and any(settings.visitor.encode() + b"=" in value for value in values):
            column = "cookie"
        elif (len(addresses) > len(values) / 2 and not upstream) or (not values and index == 0):
            column = "forwarded"
        elif _names_sites(sample, str(index)):
            column = "host"
        elif values and all(map(_CONTENT_TYPE.fullmatch, values)):
            column = "content_type"
        elif any(value.startswith(b"prefetch") for value in values):
            column = "purpose"
        fields.append(Field(column, NEXT))
    return tuple(fields)


def _names_sites(sample: Records, column: str) -> bool:
    """A machine or a user can have such a name too, but only a site's turns up in the referrers."""
    names = {value for value in sample[column].to_list() if is_host(value.decode(errors="replace"))}
    referrers = b" ".join(sample["referrer"].to_list()) if names else b""
    return any(b"//%s/" % name in referrers for name in names)


def _is_browser(value: bytes) -> bool:
    return value.startswith(b"Mozilla/")


def _client(value: bytes) -> bytes | None:
    return next(filter(None, map(parse_address, value.split(b","))), None)


def _internal(value: bytes) -> bool:
    return is_internal(_client(value))


class LoadBalancerLog(ServerLog):
    """AWS's Application Load Balancer, and the classic one, whose lines lack the leading type."""

    @classmethod
    def recognise(cls, head: Head, settings: InputSettings) -> Self | None:
        found = next(filter(None, (_BALANCER_LINE.match(line) for _, line in head.lines)), None)
        if not found:
            return None
        start = "$type " if found[1] else ""
        layout = compile_log_format(
            start + "$time_iso8601 $balancer $remote_addr:$remote_port $target $request_time $target_time "
            '$response_time $status $target_status $received $sent "$request" "$http_user_agent"'
        )
        fields = tuple(replace(field, column=None) if NAMED in str(field.column) else field for field in layout.fields)
        return cls(name="AWS load balancer", layouts=(Layout(fields),), zone="UTC")
