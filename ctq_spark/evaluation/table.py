"""An evaluation's rows as tables for the terminal."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from rich import box
from rich.table import Table

from ctq_spark.evaluation.scoring import LENGTHS, NEXT_CLICK, NEXT_VISIT, Key

Row = Mapping[str, Any]
FORMATS = {"megabytes": "{:.2f}", "fit_seconds": "{:.1f}", "microseconds": "{:,.0f}"}


def tables(rows: Sequence[Row], cutoffs: Sequence[int]) -> Iterator[Table]:
    """At the longest cut-off, best model first. A table with nothing in it is left out."""
    top = max(cutoffs)
    cells = {(row["model"], Key(*(row[name] for name in Key._fields))): row for row in rows}
    ranked_by = {task: Key(task, "all", "mrr", top) for task in (NEXT_CLICK, NEXT_VISIT)}

    def table(title: str, task: str, columns: Mapping[str, Key]) -> Iterator[Table]:
        scores = {model: row for (model, key), row in cells.items() if key == ranked_by[task]}
        if scores:
            title = title.format(top=top, questions=next(iter(scores.values()))["questions"])
            result = Table("model", title=title, title_justify="left", box=box.SIMPLE_HEAD, collapse_padding=True)
            for heading in columns:
                result.add_column(heading, justify="right")
            for model in sorted(scores, key=lambda model: -scores[model]["value"]):
                result.add_row(model, *(_cell(cells.get((model, k)), k == ranked_by[task]) for k in columns.values()))
            yield result

    def overall(task: str, **metrics: str) -> dict[str, Key]:
        metrics = {"MRR": "mrr", "hits": "hit_rate", "NDCG": "ndcg", **metrics}
        metrics |= {"stayed": "stayed_hit_rate", "coverage": "coverage"}
        return {heading: Key(task, "all", metric, top) for heading, metric in metrics.items()}

    subsets = {name.split()[0]: Key(NEXT_CLICK, name, "mrr", top) for name in ("new", "returning", *LENGTHS)}
    costs = {
        "prefetch hits": Key(NEXT_CLICK, "all", "prefetch_hits", None),
        "waste": Key(NEXT_CLICK, "all", "prefetch_waste", None),
        "size, MB": Key(None, None, "megabytes", None),
        "fit, s": Key(None, None, "fit_seconds", None),
        "a list, µs": Key(None, None, "microseconds", None),
    }
    visit = overall(NEXT_VISIT, recall="recall")
    yield from table("Next click: top {top}, {questions:,} questions, 95% interval", NEXT_CLICK, overall(NEXT_CLICK))
    yield from table("Next click: MRR by visitor, and by pages viewed so far", NEXT_CLICK, subsets)
    yield from table("Next visit: top {top}, {questions:,} questions, 95% interval", NEXT_VISIT, visit)
    yield from table("Prefetching, for each click, and cost", NEXT_CLICK, costs)


def _cell(row: Row | None, with_interval: bool) -> str:
    if row is None:
        return "-"
    value = FORMATS.get(row["metric"], "{:.3f}").format(row["value"])
    return f"{value} ±{(row['high'] - row['low']) / 2:.3f}" if with_interval and row["low"] is not None else value
