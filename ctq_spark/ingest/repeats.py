"""Telling a view that was read twice from one that happened twice."""

from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

SAME_VIEW = ["visitor", "time", "page"]


def without_repeats(read: DataFrame, stored: DataFrame | None, exports: bool = True) -> DataFrame:
    """The views just read, less those that are stored already or were read more than once.

    - A view with an event id is a repeat if the id is known.
    - In an export, whose rows may move, a visitor, time and page counts as often as the file that holds it most often.
    - In a log, a view is a repeat if its source holds it at the same position, as a copied or rotated file does.

    `exports` may be false if no view that was read is of the first two kinds, which saves several sorts.
    """
    views = read.withColumn("stored", F.lit(False))
    if stored is not None:
        views = views.unionByName(stored.withColumn("stored", F.lit(True)), allowMissingColumns=True)
    views, is_new = views.repartition("visitor"), ~F.col("stored")

    at_place = Window.partitionBy(*SAME_VIEW, "source", "position").orderBy(is_new, "file")
    is_first = F.row_number().over(at_place) == 1
    if exports:
        stored_places = F.collect_list(F.when(F.col("stored"), F.col("position")))
        views = views.withColumns(
            {
                "known": F.count_if("stored").over(Window.partitionBy(*SAME_VIEW)),
                "places": stored_places.over(Window.partitionBy(*SAME_VIEW, "source")),
                "nth": F.row_number().over(Window.partitionBy(*SAME_VIEW, "stored", "file").orderBy("position")),
            }
        )
        # A file that grew also holds what was stored from before the place where reading resumed.
        passed_over = F.size(F.filter("places", lambda place: place < F.col("resumed_at")))
        views = views.withColumn("nth", F.col("nth") + passed_over)
        across_files = Window.partitionBy(*SAME_VIEW, "stored", "nth").orderBy("source", "file")
        of_event = Window.partitionBy("visitor", "event").orderBy(is_new, "time", "source", "position")
        is_first = (
            F.when(F.col("event").isNotNull(), F.row_number().over(of_event) == 1)
            .when(F.col("exported"), (F.col("nth") > F.col("known")) & (F.row_number().over(across_files) == 1))
            .otherwise(is_first)
        )
    return views.withColumn("wanted", is_new & is_first).where("wanted").select(read.columns)
