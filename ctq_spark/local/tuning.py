"""JVM options that shorten a run. On a small input, loading and compiling Spark's classes is most of the work."""

import atexit
import hashlib
import os
import shutil
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from ctq_spark.local.java import cache_folder, spark_home

# A JVM that has run a job has loaded more classes than this; one that only started has not.
WORKED_CLASSES = 13_000

# Fresh memory is cheaper in large pages. Other systems do not know the option.
FOR_ALL = ["-XX:+UseParallelGC", *(["-XX:+UseTransparentHugePages"] if sys.platform == "linux" else [])]
# Where Spark only moves blocks, the optimising compiler costs more than it saves, at any size.
FOR_BLOCKS = ["-XX:TieredStopAtLevel=1", "-XX:ReservedCodeCacheSize=256m"]
BLOCK_SETTINGS = {
    "spark.buffer.size": str(1 << 20),
    "spark.shuffle.compress": "false",
    "spark.broadcast.compress": "false",
    "spark.task.maxDirectResultSize": "100m",
    "spark.sql.execution.arrow.maxBytesPerBatch": str(2 << 20),
    "spark.sql.inMemoryColumnarStorage.batchSize": "1",
    # These checksums guard against a map task that is run again with another result. One machine loses no map output.
    "spark.sql.shuffle.orderIndependentChecksum.enabled": "false",
    "spark.sql.shuffle.orderIndependentChecksum.enableFullRetryOnMismatch": "false",
}
# The optimising compiler is kept for loops over rows, which pass these counts at once, and spared the query planner.
FOR_ROWS = [
    "-XX:Tier4InvocationThreshold=100000",
    "-XX:Tier4MinInvocationThreshold=20000",
    "-XX:Tier4CompileThreshold=150000",
    "-XX:Tier4BackEdgeThreshold=200000",
]


def young_space(heap: int, cores: int) -> str:
    """Blocks die young, so a small space for new objects serves, and is used again and again."""
    return f"-XX:MaxNewSize={min(128 * cores, (heap >> 20) // 3)}m"


class ClassArchive:
    """Spark's classes, parsed and verified, in a file that later JVMs map into memory.

    Writing it takes longer than it saves in one run, so the first run only leaves a mark. A second run that finds
    the mark knows that the cache lasts, and writes the archive as it ends.
    """

    def __init__(self, java_banner: str, class_path: str, scratch: Path) -> None:
        spark_jars = spark_home() / "jars"
        identity = f"{java_banner} {class_path} {spark_jars} {spark_jars.stat().st_mtime_ns}"
        self._path = cache_folder() / "classes" / f"{hashlib.sha256(identity.encode()).hexdigest()[:16]}.jsa"
        self._draft = scratch / self._path.name
        self.options: list[str] = []
        self._writing = False
        mark = self._path.with_suffix(".seen")
        if self._path.exists():
            self.options = [f'"-XX:SharedArchiveFile={self._path}"']
        elif mark.exists() and os.access(mark.parent, os.W_OK):
            self.options, self._writing = [f'"-XX:ArchiveClassesAtExit={self._draft}"'], True
        elif "sharing" in java_banner:
            with suppress(OSError):
                mark.parent.mkdir(parents=True, exist_ok=True)
                mark.touch()

    def keep_from(self, gateway: Any) -> None:
        """Have the archive stored when this process ends, if this JVM is the one to write it."""
        if self._writing:
            atexit.register(self._store, gateway)

    def _store(self, gateway: Any) -> None:
        if gateway.proc.poll() is not None:
            return
        classes = gateway.jvm.java.lang.management.ManagementFactory.getClassLoadingMXBean()
        # The bean's own class is closed to reflection; its interface is not.
        interface = gateway.jvm.java.lang.Class.forName("java.lang.management.ClassLoadingMXBean")
        if interface.getMethod("getLoadedClassCount", None).invoke(classes, None) < WORKED_CLASSES:
            gateway.proc.kill()
            return
        gateway.proc.communicate()
        staged = self._path.with_suffix(f".{os.getpid()}")
        with suppress(OSError):
            if gateway.proc.returncode == 0:
                shutil.move(self._draft, staged)
                staged.replace(self._path)
        staged.unlink(missing_ok=True)
