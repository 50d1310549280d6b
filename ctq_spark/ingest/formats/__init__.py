"""The text formats, in the order in which they are tried."""

from ctq_spark.ingest.formats.base import TextFormat
from ctq_spark.ingest.formats.delimited import Delimited, SnowplowTsv
from ctq_spark.ingest.formats.json_lines import JsonLines
from ctq_spark.ingest.formats.server import CommonLog, CustomLog, LoadBalancerLog
from ctq_spark.ingest.formats.w3c import W3c

FORMATS: tuple[type[TextFormat], ...] = (W3c, CustomLog, JsonLines, CommonLog, LoadBalancerLog, SnowplowTsv, Delimited)
