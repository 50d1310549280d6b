"""The record of ingests, runs and publications, and the models that a run stored."""

import datetime as dt
import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from ctq_spark.blocks import stamped
from ctq_spark.errors import UserError
from ctq_spark.ingest.settings import PageSettings
from ctq_spark.predictors.base import Predictor, Request, Site
from ctq_spark.settings import RecommendSettings
from ctq_spark.store.codec import decode, encode
from ctq_spark.store.schemas import FORMAT_VERSION
from ctq_spark.store.tables import Tables

SITE = "site"


def now() -> dt.datetime:
    return dt.datetime.now(dt.UTC)


def new_id() -> str:
    """Ids sort by time. The lease keeps two from being made at once."""
    return now().strftime("%Y%m%dT%H%M%S-%f")[:-3]


@dataclass(frozen=True)
class Ingest:
    """A row of `ingests`."""

    ingest_id: str
    finished: dt.datetime
    format_version: int
    data_version: str
    lines: int
    views: int
    filtered: dict[str, int]
    unreadable: int
    excess_days: int
    excess_views: int
    main_host: str | None
    referrer_host: str | None
    key_check: str
    settings: str


@dataclass(frozen=True)
class Run:
    """A row of `runs`."""

    run_id: str
    date: dt.date
    oldest: dt.date
    newest: dt.date
    finished: dt.datetime
    format_version: int
    model: str
    models: list[str]
    data_version: str
    main_host: str | None
    warm_from: str | None
    settings: str
    counts: dict[str, int]
    timings: dict[str, float]
    quality: dict[str, float]
    traffic: list[int]

    def section(self, name: str) -> Any:
        return json.loads(self.settings)[name]

    @property
    def trained_on(self) -> dt.date:
        """The date of the run that read the whole window: this one, unless it is an update."""
        return self.date - dt.timedelta(self.counts.get("days_updated", 0))

    @property
    def first_day(self) -> dt.date:
        return self.trained_on - dt.timedelta(self.section("train")["days"] - 1)

    @property
    def page_settings(self) -> PageSettings:
        return PageSettings(**self.section("pages"))


@dataclass(frozen=True)
class Publication:
    """A row of `published`."""

    run_id: str
    date: dt.date
    finished: dt.datetime
    model: str
    settings: str
    eligible: bytes
    timings: dict[str, float]

    @property
    def recommend(self) -> RecommendSettings:
        return RecommendSettings.model_validate_json(self.settings)

    def request(self, site: Site) -> Request:
        """What the published lists were asked to hold."""
        eligible = np.unpackbits(np.frombuffer(self.eligible, np.uint8), count=len(site.vocabulary)).astype(bool)
        return Request(self.recommend.top, eligible, self.recommend.exclude_seen)


class Record:
    """What an output has been through, oldest first. Each table is read once, when first needed."""

    def __init__(self, tables: Tables) -> None:
        self.tables = tables

    @cached_property
    def ingests(self) -> list[Ingest]:
        return [Ingest(**row) for row in self._rows("ingests")]

    @cached_property
    def runs(self) -> list[Run]:
        return [Run(**row) for row in self._rows("runs")]

    @cached_property
    def publications(self) -> list[Publication]:
        return [Publication(**row) for row in self._rows("published")]

    @property
    def published(self) -> Run | None:
        return self.run(self.publications[-1].run_id) if self.publications else None

    def check_format(self) -> None:
        """Refuse tables that a newer release wrote, before anything is changed."""
        _ = self.runs, self.ingests

    def current(self) -> tuple[Run, Publication]:
        """The published run, which must exist."""
        if not self.publications:
            remedy = "ctq recommend" if self.runs else "ctq run"
            raise UserError(f"{self.tables.where} holds no published run. Check the output, or run `{remedy}` first.")
        return self.run(self.publications[-1].run_id), self.publications[-1]

    def run(self, run_id: str) -> Run:
        for run in self.runs:
            if run.run_id == run_id:
                return run
        raise UserError(f"{self.tables.where} holds no run {run_id}. `ctq runs` lists those that are kept.")

    def site(self, run: Run) -> Site:
        return self.stored(run, SITE)

    def model(self, run: Run, name: str) -> Predictor:
        if name not in run.models:
            raise UserError(
                f"Run {run.run_id} did not train {name!r}, only {', '.join(run.models)}. "
                f"Add it to the setting `models` and run again."
            )
        return self.stored(run, name)

    def stored(self, run: Run, name: str) -> Any:
        return decode(self.tables.select("models", ["name", "part", "data"], run_id=run.run_id, model=name))

    def _rows(self, table: str) -> list[dict[str, Any]]:
        rows = self.tables.records(table)
        newest = max((row.get("format_version", 0) for row in rows), default=0)
        if newest > FORMAT_VERSION:
            raise UserError(
                f"{self.tables.where} was written in format {newest}, and this release reads up to {FORMAT_VERSION}. "
                "Upgrade ctq-spark."
            )
        return sorted(rows, key=lambda row: row["finished"])


def model_rows(run_id: str, models: Mapping[str, Any]) -> pa.Table:
    """The rows of `models` for everything that a run learned."""
    return pa.concat_tables(stamped(encode(model), model=name, run_id=run_id) for name, model in models.items())
