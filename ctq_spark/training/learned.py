"""What a night has learned, by training on the whole window or by an update."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa

from ctq_spark.predictors.base import Predictor, Site
from ctq_spark.report.facts import Facts
from ctq_spark.stream import Stream
from ctq_spark.training.counting import Sums


@dataclass(frozen=True)
class Learned:
    site: Site
    models: Mapping[str, Predictor]
    sums: Sums
    quality: dict[str, float]
    counts: dict[str, int]
    """Its views, sessions and visitors, and how old its clusters and tuning are."""
    visitors: Sequence[Stream]
    """Each in order of id."""
    neighbours: Callable[[], Stream | pa.Table]
    facts: Callable[[], Facts]
    """The last two are worked out while the visitors are stored."""
