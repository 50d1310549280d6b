"""What each stage says when it is done."""

from typing import TYPE_CHECKING

from rich.table import Table

from ctq_spark.ingest.account import account_table, warnings
from ctq_spark.predictors.base import Site
from ctq_spark.store.runs import Record, Run
from ctq_spark.terminal import console, note, text

if TYPE_CHECKING:
    from ctq_spark.ingest.stage import Ingested

NOTES_SHOWN = 12


def plain_table(*headers: str, right: tuple[int, ...] = ()) -> Table:
    table = Table(box=None, pad_edge=False)
    for place, header in enumerate(headers):
        table.add_column(header, justify="right" if place in right else "left", overflow="fold")
    return table


def ingested(result: "Ingested") -> None:
    console.print()
    console.print(account_table(result.account))
    row = result.ingest
    if row.excess_days:
        note(f"Too busy for a person, so in no session: {row.excess_days:,} visitor-days, {row.excess_views:,} views.")
    for message in result.notes[:NOTES_SHOWN] + warnings(result.account):
        note(message)
    if len(result.notes) > NOTES_SHOWN:
        note(f"The table `sources` names {len(result.notes) - NOTES_SHOWN:,} more such files.")
    if row.data_version != row.ingest_id:
        note("No new page views.")
    console.print()


def trained(run: Run, site: Site) -> None:
    counts = run.counts
    console.print(
        f"\nRun {run.run_id}, up to {run.date}: {counts['visitors']:,} visitors, {counts['sessions']:,} sessions, "
        f"{counts['views']:,} views, {counts['pages']:,} pages, {counts['interests']} interests."
    )
    table = plain_table("cluster", "visitors", "segment", right=(0, 1))
    for row in site.segments.cluster_rows():
        table.add_row(str(row["cluster"]), f"{row['weight']:.1%}", text(row["label"]))
    console.print(table)
    if run.quality:
        scores = ", ".join(f"{name} {run.quality[f'{name}.mrr']:.3f}" for name in run.models)
        console.print(f"MRR@20 on {run.quality['questions']:,.0f} held-out clicks: {scores}.")
    console.print()


def published(run: Run, where: str) -> None:
    console.print(f"Published the lists of {run.date} (run {run.run_id}) in {where}.")


def runs(record: Record) -> None:
    table = plain_table("run", "date", "model", "visitors", "clusters", "MRR@20", "", right=(3, 4, 5))
    for run in record.runs:
        score = run.quality.get(f"{run.model}.mrr")
        table.add_row(
            run.run_id,
            str(run.date),
            run.model,
            *(f"{run.counts[name]:,}" for name in ("visitors", "clusters")),
            "" if score is None else f"{score:.3f}",
            "published" if run == record.published else "",
        )
    table.columns[0].no_wrap = True
    console.print(table)
