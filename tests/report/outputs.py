"""An output's tables made in one process and held in memory, so that a report needs no Spark."""

import datetime as dt
from dataclasses import asdict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctq_spark.core.settings import SegmentSettings
from ctq_spark.predictors.registry import predictor_class
from ctq_spark.predictors.settings import PredictorSettings
from ctq_spark.report.facts import FACTS, gather_facts
from ctq_spark.settings import RecommendSettings
from ctq_spark.store.runs import SITE, Ingest, Publication, Record, Run, model_rows
from ctq_spark.store.schemas import FORMAT_VERSION
from ctq_spark.store.state import State
from ctq_spark.store.tables import Tables
from tests.core.local import fit_locally
from tests.predictors.local import training_of

DAY = dt.date(2024, 3, 7)
QUALITY = {"questions": 400.0} | {
    f"{model}.{metric}{end}": value + offset
    for model, value in (("markov", 0.31), ("popular", 0.12))
    for metric in ("mrr", "hit_rate")
    for end, offset in (("", 0), (".low", -0.02), (".high", 0.02))
}
HOSTILE = (
    "<script>window.hacked=1<!--",
    "<img src=x onerror=window.hacked=1>",
    "<a href='x'>link<br><b>bold",
    '"onmouseover="window.hacked=1',
    "&lt;i&gt; {{7*7}} %{x} $x$",
    "</script></svg><img src=x>",
    "\u202egpj.exe\x1b",
)


def fit(histories, vocabulary, interests=2, segments=None):
    """The site, and two simple models."""
    segments = segments or fit_locally(histories, vocabulary, SegmentSettings(interests=interests))
    names = ("markov", "popular")
    training = training_of(histories, vocabulary, names, PredictorSettings(), segments)
    return training.site, {name: predictor_class(name).fit(training) for name in names}


class Memory(Tables):
    def __init__(self, folder):
        self.where, self.rows = str(folder), {}

    @property
    def state(self):
        return State(self.where)

    def exists(self, table):
        return table in self.rows

    def select(self, table, columns=None, **equal):
        rows = pa.Table.from_pylist(self.rows[table])
        for name, value in equal.items():
            rows = rows.filter(pc.field(name) == value)
        return rows.select(columns or rows.column_names)

    def records(self, table, columns=None, **equal):
        return [row for row in self.rows.get(table, []) if equal.items() <= row.items()]

    def add(self, table, rows):
        self.rows.setdefault(table, []).extend(rows)

    def publish(self, site, models, histories, quality=None, min_visitors=3, lines=1000, host=None):
        """Add a night's ingest, run and publication, of the first of `models`. Gives the record."""
        night = len(self.rows.get("runs", []))
        day, name, model = DAY + dt.timedelta(night), f"run-{night}", next(iter(models))
        moments = [dt.datetime.combine(day, dt.time(hour), dt.UTC) for hour in range(3)]
        filtered = {"bot": lines // 4, "static file": lines // 2}
        views = lines - sum(filtered.values())
        ingest = Ingest(name, moments[0], FORMAT_VERSION, name, lines, views, filtered, 0, 0, 0, host, host, "", "{}")
        counts = {
            "views": histories.n_views,
            "sessions": histories.n_sessions,
            "visitors": histories.n_visitors,
            "pages": len(site.vocabulary),
            "clusters": site.segments.n_clusters,
        }
        run = Run(
            *(name, day, day, day, moments[1], FORMAT_VERSION, model, list(models), name, host, None, "{}"),
            counts=counts,
            timings={"Reading the input": 2.0},
            quality=quality or {},
            traffic=[],
        )
        settings = RecommendSettings(min_visitors=min_visitors).model_dump_json()
        eligible = np.packbits(site.vocabulary.public).tobytes()
        facts = gather_facts(site, histories, {day: histories.n_sessions})
        self.add("ingests", [asdict(ingest)])
        self.add("runs", [asdict(run)])
        self.add("published", [asdict(Publication(name, day, moments[2], model, settings, eligible, {}))])
        self.add("models", model_rows(name, {SITE: site, FACTS: facts, **models}).to_pylist())
        self.add("clusters", [row | {"run_id": name} for row in site.segments.cluster_rows()])
        return Record(self)
