"""The `evaluate` section."""

from datetime import datetime
from typing import Annotated

from pydantic import Field

from ctq_spark.section import Section


class EvaluateSettings(Section):
    """How `ctq evaluate` splits the views and scores the lists."""

    split: datetime | None = None
    """Models train on views before this moment (UTC unless it has an offset) and are asked about the rest."""
    held_out: float = Field(0.1, gt=0, lt=1)
    """Without `split`: the share of the views, the newest, to ask about."""
    cutoffs: tuple[Annotated[int, Field(ge=1, le=1000)], ...] = Field((1, 5, 10, 20), min_length=1)
    """The list lengths to score."""
    lists: str | None = None
    """Another recommender's lists: a table, CSV or Parquet file shaped like `recommendations` or `next_pages`."""
    stayed_seconds: float = Field(30.0, gt=0)
    """A visitor stayed on a page if their dwell was at least this long."""
    prefetch_probability: float = Field(0.25, ge=0.01, lt=1)
    """A page is prefetched if it is likelier than this: the cost of sending it over the benefit of a hit."""
