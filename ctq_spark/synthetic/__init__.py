"""Seeded traffic of an invented shop, with planted clusters: for the demo, the tests and the benchmarks."""

from ctq_spark.synthetic.logs import combined_lines, write_logs
from ctq_spark.synthetic.requests import generate_requests
from ctq_spark.synthetic.site import Site, plant_site
from ctq_spark.synthetic.visits import Planted, plant_histories

__all__ = ["Planted", "Site", "combined_lines", "generate_requests", "plant_histories", "plant_site", "write_logs"]
