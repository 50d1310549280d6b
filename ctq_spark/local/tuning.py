"""JVM options that shorten a run. On a small input, loading and compiling Spark's classes is most of the work."""

import atexit
import hashlib
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import suppress
from glob import iglob
from pathlib import Path
from typing import Any

from ctq_spark.local.java import cache_folder, spark_home

SMALL_BYTES = 32 * 2**20
# A JVM that has written a Delta table has loaded more classes than this; one that only started has not.
WORKED_CLASSES = 18_000

QUICK_COMPILER = ["-XX:TieredStopAtLevel=1", "-XX:ReservedCodeCacheSize=256m"]
# The optimising compiler is kept for loops over rows, which pass these counts at once, and spared the query planner.
PATIENT_COMPILER = [
    "-XX:Tier4InvocationThreshold=100000",
    "-XX:Tier4MinInvocationThreshold=20000",
    "-XX:Tier4CompileThreshold=150000",
    "-XX:Tier4BackEdgeThreshold=200000",
]


def _files(uri: str) -> Iterator[Path]:
    for match in map(Path, [uri] if Path(uri).exists() else iglob(uri, recursive=True)):  # noqa: PTH207
        yield from filter(Path.is_file, match.rglob("*") if match.is_dir() else [match])


def is_small(uris: Iterable[str]) -> bool:
    """Whether these paths are known to hold little: all on this machine, and with something in them."""
    size = 0
    try:
        for uri in uris:
            if "://" in uri:
                return False
            for file in _files(uri):
                size += file.stat().st_size
                if size > SMALL_BYTES:
                    return False
    except OSError:
        return False
    return size > 0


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
