"""`ctq inspect`: what a run would make of the input, from the head of its files."""

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import pyarrow as pa
from rich.console import Console
from rich.table import Table

from ctq_spark.errors import UserError
from ctq_spark.ingest.account import Account, account_table, check_file, warnings
from ctq_spark.ingest.files import InputFile, list_files
from ctq_spark.ingest.pages import namer
from ctq_spark.ingest.probe import Probe, probe
from ctq_spark.ingest.reader import VIEW_SCHEMA, Rules, read_head
from ctq_spark.ingest.settings import InputSettings, PageSettings
from ctq_spark.terminal import text

_MAX_FILES = 100
_TOTAL_BYTES = 1 << 25
_SHOWN = 10


@dataclass
class _Findings:
    account: Account = field(default_factory=lambda: Account(examples={}))
    batches: list[pa.RecordBatch] = field(default_factory=list)
    files: dict[str, list[InputFile]] = field(default_factory=dict)
    """By format, or by why they are skipped."""
    columns: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)

    def add(self, found: Probe, rules: Rules, size: int) -> None:
        kind = f"skipped: {found.skipped}" if found.skipped else found.format
        self.files.setdefault(kind, []).append(found.file)
        if found.layout is None:
            return
        self.columns.setdefault(kind, found.layout.describe())
        account = Account(examples=self.account.examples)
        self.batches += read_head(found, rules, size, account)
        self.account += account
        if account.truncated:
            self.notes.append(f"{found.file.uri} is truncated. Its complete lines are read.")
        if len(self.notes) < _SHOWN:
            self.notes += [f"{found.file.uri}, {found.place(at)}: {reason}" for at, reason in account.rejected[:3]]
        check_file(found, account, rules.input)


def inspect_paths(paths: Sequence[str], input: InputSettings, pages: PageSettings, console: Console) -> None:
    """Print formats, first rows, top pages and what is dropped. Then raise the UserError that would stop a run."""
    files = list_files(paths)
    chosen = files[:: -(-len(files) // _MAX_FILES)]
    rules, findings = Rules(input, pages, b"inspect", time.time()), _Findings()
    for file in chosen:
        try:
            findings.add(probe(file, input), rules, _TOTAL_BYTES // max(len(chosen), 4))
        except UserError as error:
            findings.errors.append(str(error))

    if findings.files:
        console.print(text(f"From the head of {len(chosen):,} of {len(files):,} files", "bold"))
    for kind, found in findings.files.items():
        others = f" and {len(found) - 1:,} more" if len(found) > 1 else ""
        console.print(text(f"  {kind}: {found[0].uri}{others}"))
        if findings.columns.get(kind):
            console.print(text(f"    {findings.columns[kind]}", "dim"))
    if findings.account.lines:
        _show_views(findings, pages, console)
    for note in findings.notes + warnings(findings.account):
        console.print(text(note, "yellow"))
    for message in findings.errors[1:_SHOWN]:
        console.print(text(message.replace("\n", " "), "red"))
    if findings.errors:
        raise UserError(findings.errors[0])


def _show_views(findings: _Findings, pages: PageSettings, console: Console) -> None:
    account = findings.account
    main = namer(pages).host(pages.main_host or "") or max(account.hosts, key=account.hosts.__getitem__, default=None)
    views = pa.Table.from_batches(findings.batches, VIEW_SCHEMA)
    views = views.filter(~views["gone"].to_numpy())

    def named(host: str | None, page: str | None) -> str:
        return page or "" if host in (None, main) else f"//{host}{page}"

    first = [
        (
            row["visitor"],
            f"{row['time']:%Y-%m-%d %H:%M:%S}",
            named(row["host"], row["page"]),
            named(row["referrer_host"], row["referrer"]),
        )
        for row in views[:5].to_pylist()
    ]
    _show(console, "First page views", ("visitor", "time (UTC)", "page", "referrer"), first)
    counts: Counter[str] = Counter()
    for row in views.group_by(["host", "page"], use_threads=False).aggregate([([], "count_all")]).to_pylist():
        counts[named(row["host"], row["page"])] += row["count_all"]
    title = f"Top pages of {len(counts):,}" + (f", with {main} as the main site" if main else "")
    _show(console, title, ("views", "page"), [(f"{count:,}", page) for page, count in counts.most_common(_SHOWN)])
    dropped = [
        (kind, "  ".join(path for path, _ in paths.most_common(3))) for kind, paths in (account.examples or {}).items()
    ]
    _show(console, "Dropped most often", ("as", "paths"), dropped)
    console.print()
    console.print(account_table(account))


def _show(console: Console, title: str, header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    if not rows:
        return
    table = Table(box=None, pad_edge=False, header_style="dim")
    for name in header:
        table.add_column(name, overflow="fold")
    for row in rows:
        table.add_row(*(text(cell[:200]) for cell in row))
    console.print()
    console.print(text(title, "bold"))
    console.print(table)
