"""Telling a view that was read twice from one that happened twice."""

from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

SAME_VIEW = ["visitor", "time", "page"]


def without_repeats(read: DataFrame, stored: DataFrame | None) -> DataFrame:
    """The views just read, less those that are stored already or were read more than once.

    A view is a repeat if its source holds it at the same position, as in a copied or rotated file; if its event id is
    known; or if it comes from an export, and other exports gave as many views of that visitor, time and page.
    """
    views = read.withColumn("stored", F.lit(False))
    if stored is not None:
        views = views.unionByName(stored.withColumns({"stored": F.lit(True), "exported": F.lit(False)}))
    is_new, has_event = ~F.col("stored"), F.col("event").isNotNull()

    by_place = Window.partitionBy(*SAME_VIEW).orderBy("source", "position", is_new, "file")
    same_place = (F.lag("source").over(by_place) == F.col("source")) & (
        F.lag("position").over(by_place) == F.col("position")
    )
    views = views.repartition("visitor").withColumn("again", same_place).where(~F.col("again").eqNullSafe(True))

    by_event = Window.partitionBy("visitor", "event").orderBy(is_new, "time", "source", "position")
    views = views.withColumn("nth", F.row_number().over(by_event)).where(~is_new | ~has_event | (F.col("nth") == 1))

    in_source = Window.partitionBy(*SAME_VIEW, "source").orderBy(is_new, "position")
    across_sources = Window.partitionBy(*SAME_VIEW, "nth").orderBy(is_new, "source")
    views = views.withColumns(
        {
            "nth": F.row_number().over(in_source),
            "known": F.count_if("stored").over(Window.partitionBy(*SAME_VIEW)),
        }
    )
    is_surplus = (F.col("nth") > F.col("known")) & (F.row_number().over(across_sources) == 1)
    wanted = is_new & (~F.col("exported") | has_event | is_surplus)
    return views.withColumn("wanted", wanted).where("wanted").select(read.columns)
