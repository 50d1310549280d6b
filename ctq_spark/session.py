"""The Spark session of the command line: the one that the platform provides, or else one on this machine."""

import atexit
import logging
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ctq_spark.errors import UserError

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

GIB = 2**30
LONGEST_SOCKET_FOLDER = 60
WAREHOUSE = "ctq-temporary-warehouse"
THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")

# For every session that starts here, wherever the user has not chosen otherwise.
DEFAULTS = {
    "spark.sql.extensions": "io.delta.sql.DeltaSparkSessionExtension",
    "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
    # Recording the call site of every column expression costs several calls to the JVM each.
    "spark.python.sql.dataFrameDebugging.enabled": "false",
    # Spark supplies the parallelism. Arrow sizes its pool by the first of these too.
    **{f"spark.executorEnv.{name}": "1" for name in THREAD_VARIABLES},
    # Workers reuse their freed arrays. Fresh memory from the system costs more than most of what is done in it.
    "spark.executorEnv.MALLOC_MMAP_THRESHOLD_": str(GIB // 4),
    "spark.executorEnv.MALLOC_TRIM_THRESHOLD_": str(GIB // 2),
    "spark.executorEnv.ARROW_DEFAULT_MEMORY_POOL": "system",
}


def _require(module: str, package: str) -> None:
    if find_spec(module) is None:
        raise UserError(f'{package} is not installed. In a checkout of ctq-spark, run: pip install ".[spark]"')


def _on_s3(uris: list[str]) -> bool:
    return any(uri.startswith(("s3://", "s3a://")) for uri in uris)


def _s3_settings() -> dict[str, str]:
    """Make Hadoop reach the same store, with the same credentials, as pyarrow and delta-rs do."""
    settings = {
        "fs.s3.impl": "org.apache.hadoop.fs.s3a.S3AFileSystem",
        "fs.AbstractFileSystem.s3.impl": "org.apache.hadoop.fs.s3a.S3A",
        "fs.s3a.aws.credentials.provider": "software.amazon.awssdk.auth.credentials.DefaultCredentialsProvider",
    }
    if endpoint := os.environ.get("AWS_ENDPOINT_URL"):
        settings |= {"fs.s3a.endpoint": endpoint, "fs.s3a.path.style.access": "true"}
    if region := os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION"):
        settings["fs.s3a.endpoint.region"] = region
    return {f"spark.hadoop.{key}": value for key, value in settings.items()}


def _memory() -> int:
    """Bytes that this machine, or this container, may use."""
    limits = [Path("/sys/fs/cgroup", name) for name in ("memory.max", "memory/memory.limit_in_bytes")]
    texts = [limit.read_text().strip() for limit in limits if limit.exists()]
    return min([os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"), *map(int, filter(str.isdigit, texts))])


def _local_settings(scratch: Path, java_options: list[str], cores: int, heap: int) -> dict[str, str]:
    settings = {
        "spark.master": "local[*]",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.memory": f"{heap >> 20}m",
        "spark.driver.defaultJavaOptions": " ".join(java_options),
        "spark.local.dir": str(scratch),
        "spark.sql.warehouse.dir": str(scratch / WAREHOUSE),
        "spark.sql.shuffle.partitions": str(max(16, 4 * cores)),
        "spark.python.daemon.module": "ctq_spark.local.daemon",
        "spark.sql.codegen.cache.maxEntries": "1000",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
    }
    # Over TCP every task waits 40 ms for an acknowledgement. A Unix socket asks for no secret, so its folder must be
    # private. Spark 4.0 has no such setting.
    sockets = {"spark.python.unix.domain.socket.enabled": "true", "spark.python.unix.domain.socket.dir": str(scratch)}
    return settings | sockets if len(bytes(scratch)) <= LONGEST_SOCKET_FOLDER else settings


def _users_settings(spark_home: Path) -> dict[str, str]:
    """What spark-defaults.conf sets, and any master or heap in PYSPARK_SUBMIT_ARGS, which outranks us anyway."""
    path = Path(os.environ.get("SPARK_CONF_DIR") or spark_home / "conf", "spark-defaults.conf")
    settings = dict(re.findall(r"(?m)^\s*(spark\.[^\s=:]+)[ \t=:]*(.*)$", path.read_text() if path.exists() else ""))
    for option, key in (("--master", "spark.master"), ("--driver-memory", "spark.driver.memory")):
        if given := re.search(rf"""(?:{option}|{key})[\s='"]+([^\s'"]+)""", os.environ.get("PYSPARK_SUBMIT_ARGS", "")):
            settings[key] = given[1]
    return settings


def _launch(settings: dict[str, str], uris: list[str], blocks_only: bool, preload: str | None) -> Any:
    """Start a JVM: for local work, unless the user's own Spark settings name a cluster."""
    from ctq_spark.local import jars, java, tuning

    banner = java.check_java()
    chosen = _users_settings(java.spark_home())
    if not chosen.get("spark.master", "local").startswith("local"):
        return java.launch({}, {})

    _require("delta", "delta-spark")
    # This variable puts the jars after Spark's own, so their older copies of its libraries do no harm.
    entries = [*map(str, jars.find_jars(jars.packages(_on_s3(uris)))), os.environ.get("SPARK_DIST_CLASSPATH", "")]
    class_path = os.pathsep.join(filter(None, entries))
    scratch = Path(tempfile.mkdtemp(prefix="ctq-"))
    atexit.register(shutil.rmtree, scratch, ignore_errors=True)
    archive = tuning.ClassArchive(banner, class_path, scratch)
    options = tuning.FOR_ALL + (tuning.FOR_BLOCKS if blocks_only else tuning.FOR_ROWS) + archive.options
    cores = os.cpu_count() or 1
    # Most of the work is in the Python workers, so most of the memory is left to them.
    heap = max(GIB, min(_memory() // 3, (3 + cores) * GIB))
    if blocks_only and "spark.driver.memory" not in chosen:
        options.append(tuning.young_space(heap, cores))
    settings = (
        settings | _local_settings(scratch, options, cores, heap) | (tuning.BLOCK_SETTINGS if blocks_only else {})
    )
    os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    # Only a wait may run beside the import: a second importing thread can meet pandas half made.
    with ThreadPoolExecutor(1) as importer:
        if preload:
            importer.submit(import_module, preload)
        gateway = java.launch(
            {key: value for key, value in settings.items() if key not in chosen},
            {"SPARK_DIST_CLASSPATH": class_path, "SPARK_LOCAL_IP": "127.0.0.1"},
        )
    archive.keep_from(gateway)
    # Exit handlers run last first: Spark stops, its JVM may write the archive, and then the scratch folder goes.
    atexit.register(_stop)
    return gateway


def _stop() -> None:
    from pyspark import SparkContext

    if context := SparkContext._active_spark_context:
        # Python's half of `stop` only waits out a poll, for half a second.
        context._jsc.stop()


def start_spark(uris: Iterable[str] = (), blocks_only: bool = False, preload: str | None = None) -> "SparkSession":
    """A session that can read and write Delta at these input and output paths.

    An active session (Databricks) or a Spark Connect server (SPARK_REMOTE) is used as it is. Under spark-submit only
    the settings that the user left open are filled in. Otherwise Spark starts on this machine, quietly.
    `blocks_only` says that its JVM will not loop over many rows. The module `preload` is imported while the JVM starts.
    """
    _require("pyspark", "pyspark")
    from pyspark.sql import SparkSession

    if active := SparkSession.getActiveSession():
        return active
    if "SPARK_REMOTE" in os.environ or "DATABRICKS_RUNTIME_VERSION" in os.environ:
        return SparkSession.builder.getOrCreate()

    from pyspark import SparkConf, SparkContext
    from pyspark.logger import PySparkLogger

    uris = list(uris)
    settings = {"spark.app.name": "ctq"} | DEFAULTS | (_s3_settings() if _on_s3(uris) else {})
    submitted = "PYSPARK_GATEWAY_PORT" in os.environ
    gateway = None if submitted or SparkContext._gateway else _launch(settings, uris, blocks_only, preload)
    SparkContext._ensure_initialized(gateway=gateway)
    conf = SparkConf()
    for key, value in settings.items():
        conf.setIfMissing(key, value)
    # pyspark logs a failed query as JSON before it raises the same thing.
    for name in ("SQLQueryContextLogger", "DataFrameQueryContextLogger"):
        PySparkLogger.getLogger(name).setLevel(logging.CRITICAL)
    return SparkSession.builder.config(conf=conf).getOrCreate()


def is_temporary_catalog(spark: "SparkSession") -> bool:
    """Whether this is a session started here whose own catalog, with its tables, ends with the process."""
    return (spark.conf.get("spark.sql.warehouse.dir", "") or "").endswith(WAREHOUSE)
