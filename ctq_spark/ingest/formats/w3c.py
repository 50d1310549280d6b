"""The W3C extended log format of IIS and CloudFront."""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from ctq_spark.errors import UserError
from ctq_spark.ingest.account import CUT, FIELD_COUNT, HEADER
from ctq_spark.ingest.formats.base import Head, TextFormat
from ctq_spark.ingest.formats.delimited import field_slots, split_fields
from ctq_spark.ingest.records import Records
from ctq_spark.ingest.scan import SPACE, TAB
from ctq_spark.ingest.settings import InputSettings

_NAMES = {
    "date": ("date",),
    "time": ("time",),
    "page": ("cs-uri-stem", "cs-uri"),
    "query": ("cs-uri-query",),
    "method": ("cs-method",),
    "status": ("sc-status",),
    "address": ("c-ip",),
    "forwarded": ("x-forwarded-for", "cs(x-forwarded-for)", "originalip", "x-real-ip", "cf-connecting-ip"),
    "user": ("cs-username",),
    "agent": ("cs(user-agent)",),
    "referrer": ("cs(referer)", "cs(referrer)"),
    # CloudFront's cs(Host) is the distribution's own name.
    "host": ("x-host-header", "cs-host", "cs(host)"),
    "cookie": ("cs(cookie)",),
    "content_type": ("sc-content-type", "sc(content-type)"),
    "purpose": ("cs(sec-purpose)", "cs(purpose)", "sec-purpose"),
    "scheme": ("cs-protocol",),
    "port": ("s-port",),
}


@dataclass(frozen=True, kw_only=True)
class W3c(TextFormat):
    """Each `#Fields` line names the fields of the lines after it."""

    changes: ClassVar[bytes] = b"#Fields:"
    fields: tuple[str, ...]
    separator: int

    @classmethod
    def recognise(cls, head: Head, settings: InputSettings) -> Self | None:
        directive = next((line for _, line in head.lines[:20] if line.startswith(cls.changes)), None)
        if directive is None:
            return None
        tabs = any(TAB in line for _, line in head.lines[:20] if not line.startswith(b"#"))
        cloudfront = b"x-edge-" in directive
        found = cls(
            name="CloudFront" if cloudfront else "W3C extended",
            fields=(),
            separator=TAB if tabs or cloudfront else SPACE,
            agent_escape="%" if cloudfront else "+",
            strict=True,
            zone="UTC",
        ).changed(directive)
        for column in ("date", "time", "page", "address"):
            if not set(_NAMES[column]) & set(found.fields):
                raise UserError(f"its #Fields line lacks {_NAMES[column][0]}. Have the server log that field.")
        return found

    def changed(self, line: bytes) -> Self:
        return replace(self, fields=tuple(line.removeprefix(self.changes).decode(errors="replace").lower().split()))

    def parse(self, records: Records) -> Self:
        comments = records["line"].begins(b"#")
        directives = zip(records.rows[comments], records["line"][comments].to_list(), strict=True)
        changes = [(row, line) for row, line in directives if line.startswith(self.changes)]
        records.drop(comments, HEADER)
        formats = [self, *(self.changed(line) for _, line in changes)]
        logged = {field for current in formats for field in current.fields}
        needed = ("date", "time", "page", "address")
        names = {column: fields for column, fields in _NAMES.items() if column in needed or logged & set(fields)}
        table = records.table(list(names))
        sections = np.split(records.rows, np.searchsorted(records.rows, [row for row, _ in changes]))
        wrong = np.concatenate(
            [
                split_fields(records, rows, self.separator, field_slots(current.fields, names), table)
                != len(current.fields)
                for rows, current in zip(sections, formats, strict=True)
            ]
        )
        cut = wrong & records.open[records.rows]
        records.reject(cut, CUT)
        records.reject(wrong[~cut], FIELD_COUNT)
        return formats[-1]
