"""`ctq export`: the published run as JSON lines for a key-value store, and as a folder that `Recommender` loads."""

from dataclasses import asdict

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from ctq_spark.errors import UserError
from ctq_spark.publishing import COPIES
from ctq_spark.store.lake import Lake, each, sql_texts
from ctq_spark.store.location import absolute, for_hadoop, names_in
from ctq_spark.store.runs import Record
from ctq_spark.store.visitors import WRITE_OPTIONS

MODEL_TABLES = ["models", "visitors", "clusters", "runs"]


def export(lake: Lake, record: Record, folder: str) -> str:
    """Gives the folder of JSON lines. A reader of the export sees the last run or this one, never a part."""
    run, publication = record.current()
    target = Lake(lake.spark, absolute(folder))
    if target.exists("page_views"):
        raise UserError(f"{folder} is the output of a job. Give --to a folder of its own.")
    target.claim([*MODEL_TABLES, "published"])
    if names_in(f"{target.where}/lists") and not target.exists("published"):
        raise UserError(f"{folder}/lists holds files that no export wrote. Give --to a folder of its own.")
    lake.state.write(COPIES, lake.state.read(COPIES, {}) | {target.where: "export"})
    with target.state.lease():
        # The run before stays, for recommenders that have yet to move on.
        kept = sql_texts({run.run_id, *(earlier.run_id for earlier in Record(target).publications[-1:])})
        this_run = f"run_id IN {sql_texts([run.run_id])}"

        def copy(table: str) -> None:
            rows = lake.read(table).where(this_run)
            if table == "visitors":
                rows = rows.sortWithinPartitions("run_id", "visitor")
            had_rows = target.exists(table)
            target.replace(table, rows, this_run, **(WRITE_OPTIONS if table == "visitors" else {}))
            if had_rows:
                target.delete(table, f"run_id NOT IN {kept}")
                target.vacuum(table)

        each(copy, MODEL_TABLES)
        target.replace("published", target.frame("published", [asdict(publication)]))
        return write_lists(lake, target)


def write_lists(lake: Lake, target: Lake) -> str:
    """One line for each visitor, one for each page, and the default list."""
    lines = (
        _lines(lake.read("recommendations"), F.concat(F.lit("visitor:"), "visitor"), "page")
        .union(_lines(lake.read("next_pages"), F.concat(F.lit("page:"), "page"), "next_page"))
        .union(_lines(lake.read("default_pages"), F.lit("default"), "page"))
    )
    lines.write.mode("overwrite").json(for_hadoop(f"{target.where}/lists"))
    return f"{target.where}/lists"


def _lines(lists: DataFrame, key: Column, item: str) -> DataFrame:
    ranked = F.sort_array(F.collect_list(F.struct("rank", F.col(item).alias("page"), "score", "reason")))
    return lists.groupBy(key.alias("key"), "run_id", "date").agg(ranked.alias("items"))
