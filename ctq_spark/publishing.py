"""`ctq recommend`: a stored run's lists into the nightly tables."""

import datetime as dt
from dataclasses import asdict
from functools import partial

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from ctq_spark.config import Config
from ctq_spark.core.vocabulary import Vocabulary
from ctq_spark.distribute import for_each, tasks_for
from ctq_spark.errors import UserError
from ctq_spark.ingest.pages import matches
from ctq_spark.ingest.settings import PageSettings
from ctq_spark.predictors.base import Predictor, Request, Site
from ctq_spark.serving import Lister, item_schema, list_schema
from ctq_spark.settings import RecommendSettings
from ctq_spark.store.lake import Lake, together
from ctq_spark.store.location import absolute, may_be_table
from ctq_spark.store.runs import Publication, Record, Run, now
from ctq_spark.store.schemas import TABLES
from ctq_spark.store.visitors import CONTEXT_COLUMNS
from ctq_spark.terminal import Stages, note
from ctq_spark.user_files import as_pages, read_lines

PAGES_PER_TASK = 50_000
COPIES = "copies"
"""The note of the tables and folders outside the output that were given visitors' lists, for `ctq forget`."""


def publish(
    lake: Lake, record: Record, run: Run, config: Config, stages: Stages, models: tuple[Site, Predictor] | None = None
) -> Publication:
    """Replace each nightly table in one commit, and then point readers at the run."""
    with stages("Writing recommendations"):
        name, settings, lister = _prepare(lake, record, run, config, models)
        public = np.flatnonzero(lister.site.vocabulary.public)
        shares = np.array_split(public, tasks_for(lake.spark, len(public), PAGES_PER_TASK))
        next_pages = for_each(lake.spark, shares, lister.for_pages, list_schema("page", "next_page"))
        default_pages = lake.spark.createDataFrame(pa.table(lister.for_anyone()), item_schema("page")).coalesce(1)
        together(
            partial(lake.replace, "recommendations", _visitor_lists(lake, run, lister)),
            partial(lake.replace, "next_pages", _stamped(next_pages, run)),
            partial(lake.replace, "default_pages", _stamped(default_pages, run)),
        )
    eligible = np.packbits(lister.request.eligible).tobytes()
    publication = Publication(run.run_id, run.date, now(), name, settings.model_dump_json(), eligible, dict(stages))
    lake.add("published", [asdict(publication)])
    record.publications.append(publication)
    return publication


def write_elsewhere(lake: Lake, record: Record, run: Run, config: Config, table: str, stages: Stages) -> str:
    """One model's lists for every visitor into a table of the user's choice. Nothing is published."""
    table = table if may_be_table(table) else absolute(table)
    if lake.address(table) in map(lake.address, TABLES):
        raise UserError(f"{table} is one of the job's own tables. Choose another name for --table.")
    lake.claim([table])
    copies = lake.state.read(COPIES, {})
    if lake.exists(table) and table not in copies:
        raise UserError(f"{table} exists, and `ctq recommend` did not write it. Choose another name for --table.")
    with stages("Writing recommendations"):
        _, _, lister = _prepare(lake, record, run, config, None)
        lake.state.write(COPIES, copies | {table: "table"})
        lake.replace(table, _visitor_lists(lake, run, lister), like="recommendations")
    return lake.address(table)


def allowed_pages(
    vocabulary: Vocabulary, settings: RecommendSettings, pages: PageSettings, main_host: str | None
) -> np.ndarray:
    """bool [pages]: those that the settings let a list hold."""
    names = vocabulary.names
    eligible = vocabulary.public & ~matches(names, settings.exclude)
    if settings.allow:
        allowed = as_pages(read_lines(settings.allow, "recommend.allow"), pages, main_host)
        eligible &= np.isin(np.arange(len(names)), vocabulary.numbers(allowed))
    if vocabulary.public.any() and not eligible.any():
        raise UserError(
            "recommend.allow and recommend.exclude leave no page to recommend. Compare them with page_views."
        )
    return eligible


def _prepare(
    lake: Lake, record: Record, run: Run, config: Config, models: tuple[Site, Predictor] | None
) -> tuple[str, RecommendSettings, Lister]:
    """The run's own model and settings, under whatever the user has set now."""
    name = config.model if "model" in config.model_fields_set else run.model
    trained = RecommendSettings(**run.section("recommend"))
    settings = trained.model_copy(update=config.recommend.model_dump(exclude_unset=True))
    if settings.min_visitors != trained.min_visitors:
        raise UserError(
            f"Run {run.run_id} was trained with recommend.min_visitors={trained.min_visitors}, "
            "which its labels rely on. To change it, run `ctq train` again."
        )
    site, model = models or (record.site(run), record.model(run, name))
    names = site.vocabulary.names
    eligible = allowed_pages(site.vocabulary, settings, run.page_settings, run.main_host)
    eligible &= ~np.isin(np.arange(len(names)), site.vocabulary.numbers(_withdrawn(lake, run)))
    if not eligible.any():
        note(f"The lists are empty: no page has recommend.min_visitors={settings.min_visitors} visitors yet.")
    return name, settings, Lister(model, site, Request(settings.top, eligible, settings.exclude_seen))


def _withdrawn(lake: Lake, run: Run) -> pa.ChunkedArray:
    """The pages of the run's window whose newest answer was 404, 410 or a permanent redirect."""
    if not lake.exists("gone"):
        return pa.chunked_array([], pa.string())
    first = run.date - dt.timedelta(days=run.section("train")["days"])
    gone = lake.read("gone").groupBy("page").agg(F.max("time").alias("gone"))
    viewed = lake.read("page_views").where(F.col("date") >= first).select("page", "time")
    newest = viewed.join(gone, "page", "inner").groupBy("page", "gone").agg(F.max("time").alias("viewed"))
    return newest.where(F.col("gone") > F.col("viewed")).select("page").toArrow()["page"]


def _visitor_lists(lake: Lake, run: Run, lister: Lister) -> DataFrame:
    visitors = lake.read("visitors").where(F.col("run_id") == run.run_id).select(CONTEXT_COLUMNS)
    return _stamped(visitors.mapInArrow(lister.for_visitors, list_schema("visitor", "page")), run)


def _stamped(lists: DataFrame, run: Run) -> DataFrame:
    return lists.withColumns({"date": F.lit(run.date), "run_id": F.lit(run.run_id)})
