"""What became of every line that was read."""

from collections import Counter
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from rich.table import Table

from ctq_spark.errors import UserError
from ctq_spark.ingest.settings import InputSettings

if TYPE_CHECKING:
    from ctq_spark.ingest.probe import Probe

MAX_REJECTED = 100
MAX_HOSTS = 200
ADDRESS_BUCKETS = 64

HEADER = "header or comment"
BLANK = "blank line"
NO_PAGE = "no page"
OTHER_STATUS = "redirect, error or partial response"
OTHER_EVENT = "event other than a page view"

MISFIT = "does not fit the file's format"
BAD_TIME = "time not understood"
FUTURE = "time in the future"
TOO_LONG = "line too long"
HOLDS_NUL = "holds NUL bytes"
NOT_UTF8 = "not valid UTF-8"
CUT = "cut off"
FIELD_COUNT = "wrong number of fields"
BAD_QUOTE = "unclosed quote"
BAD_JSON = "not a JSON object"

_REMEDIES = {
    MISFIT: "Set input.log_format to the server's LogFormat or log_format",
    BAD_TIME: "Set input.time_format, or input.time if the column is wrong",
    FUTURE: "Check input.time_format and the clock, or raise input.max_future_hours",
    TOO_LONG: "Raise input.max_line_bytes",
    NOT_UTF8: "Save the file as UTF-8, or set input.encoding",
    FIELD_COUNT: "Quote values that hold the separator",
}


@dataclass(frozen=True)
class Mark:
    """How far a source has been read."""

    end: int
    """The decompressed offset after the last line-ended record. In a Parquet file, a number of rows."""
    check: int
    """A hash of the up to 4 KiB before `end`."""


@dataclass
class Account:
    """Always: lines == views + sum(filtered) + unreadable. A record with quoted line breaks is one line."""

    lines: int = 0
    views: int = 0
    filtered: Counter[str] = field(default_factory=Counter)
    unreadable: int = 0
    rejected: list[tuple[int, str]] = field(default_factory=list)
    """A sample of (position, reason)."""
    reasons: Counter[str] = field(default_factory=Counter)
    """The unreadable lines, by reason."""
    hosts: Counter[str] = field(default_factory=Counter)
    """Views of the most viewed named sites."""
    truncated: bool = False
    mark: Mark | None = None
    start: int | None = None
    """Where reading began. None if nothing was opened."""
    addresses: Counter[int] = field(default_factory=Counter)
    """Views that were told apart by address, in a few buckets of addresses."""
    without_cookie: int = 0
    """Views in server logs that lack the cookie that input.visitor names."""
    examples: dict[str, Counter[str]] | None = None
    """If not None, the commonest paths of each kind of filtered line are noted here."""

    def __add__(self, other: "Account") -> "Account":
        marks = [mark for mark in (self.mark, other.mark) if mark]
        return Account(
            lines=self.lines + other.lines,
            views=self.views + other.views,
            filtered=self.filtered + other.filtered,
            unreadable=self.unreadable + other.unreadable,
            rejected=sorted(self.rejected + other.rejected)[:MAX_REJECTED],
            reasons=self.reasons + other.reasons,
            hosts=most_viewed(self.hosts + other.hosts),
            truncated=self.truncated or other.truncated,
            mark=max(marks, key=lambda mark: mark.end, default=None),
            start=min((start for start in (self.start, other.start) if start is not None), default=None),
            addresses=self.addresses + other.addresses,
            without_cookie=self.without_cookie + other.without_cookie,
            examples=self.examples,
        )

    def reject(self, positions: list[int], count: int, reason: str) -> None:
        """Count unreadable lines, of which `positions` are the first."""
        self.unreadable += count
        self.reasons[reason] += count
        self.rejected = sorted(self.rejected + [(position, reason) for position in positions])[:MAX_REJECTED]


def most_viewed(hosts: Counter[str]) -> Counter[str]:
    """Bound the hosts, since a client can send any."""
    return hosts if len(hosts) <= MAX_HOSTS else Counter(dict(hosts.most_common(MAX_HOSTS)))


def check_file(probe: "Probe | str", account: Account, settings: InputSettings) -> None:
    """Raise UserError if too much of a file, or of the table with this name, was unreadable."""
    if account.unreadable <= max(settings.max_unreadable_lines, settings.max_unreadable_share * account.lines):
        return
    commonest = account.reasons.most_common(1)[0][0]
    position, reason = next((entry for entry in account.rejected if entry[1] == commonest), account.rejected[0])
    name, where = (probe, "one row") if isinstance(probe, str) else (probe.file.uri, probe.place(position))
    raise UserError(
        f"{name}: {account.unreadable:,} of {account.lines:,} lines are unreadable ({where}: {reason}).\n"
        f"{_REMEDIES.get(reason, 'Repair the file')}; or raise input.max_unreadable_share to go on without them."
    )


def warnings(total: Account) -> list[str]:
    """Signs that the input was read in a way that its owner did not intend."""
    found = []
    by_address = total.addresses.total()
    if by_address >= 50 and max(total.addresses.values()) >= 0.9 * by_address:
        found.append(
            "Nearly all page views come from one address, probably a proxy, so visitors are merged. "
            "Log X-Forwarded-For, check input.trusted_proxies, or name a cookie in input.visitor."
        )
    if total.without_cookie > total.views / 2:
        found.append(
            f"{total.without_cookie:,} page views lack the cookie that input.visitor names, so their address was used. "
            "Check its name, and that the log holds it (input.log_format)."
        )
    if total.filtered[OTHER_EVENT] and not total.views:
        found.append("No event is a page view. List the event types that count in input.page_events.")
    found += [
        f"Unreadable lines, {reason}: {count:,}. {_REMEDIES[reason]}."
        for reason, count in total.reasons.most_common()
        if reason in _REMEDIES and (reason == NOT_UTF8 or count > total.lines / 100)
    ]
    return found


def account_table(account: Account) -> Table:
    """The account, as rows that add up to the first."""
    table = Table(box=None, show_header=False, pad_edge=False)
    for justify in ("left", "right", "right"):
        table.add_column(justify=justify)
    rows = [("  page views", account.views)]
    rows += [(f"  filtered: {kind}", count) for kind, count in account.filtered.most_common() if count]
    rows += [(f"  unreadable: {reason}", count) for reason, count in account.reasons.most_common()]
    if unexplained := account.unreadable - account.reasons.total():
        rows.append(("  unreadable", unexplained))
    table.add_row("lines read", f"{account.lines:,}", "", style="bold")
    for name, count in rows:
        table.add_row(name, f"{count:,}", f"{count / max(account.lines, 1):.1%}")
    return table
