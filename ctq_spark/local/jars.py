"""The jars that pyspark lacks: fetched once by Spark's own resolver, and then read from a cache."""

import os
import shutil
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from ctq_spark.errors import UserError
from ctq_spark.local.java import LaunchError, cache_folder, launch, spark_home


def _bundled_version(artifact: str) -> str:
    jar = next(spark_home().glob(f"jars/{artifact}-*.jar"), None)
    if jar is None:
        raise UserError(f"{spark_home()} is not Spark 4 with Hadoop. Unset SPARK_HOME to use the Spark in pyspark.")
    return jar.stem.removeprefix(f"{artifact}-")


def packages(s3: bool) -> list[str]:
    """The Maven coordinates of Delta, and of Hadoop's S3 connector if wanted, that suit this Spark."""
    delta = metadata.version("delta-spark")
    spark = ".".join(_bundled_version("spark-core_2.13").split(".")[:2])
    # From Delta 4.1 on there is one artifact for each Spark.
    artifact = "delta-spark_2.13" if delta.startswith("4.0.") else f"delta-spark_{spark}_2.13"
    connector = [f"org.apache.hadoop:hadoop-aws:{_bundled_version('hadoop-client-api')}"] if s3 else []
    return [f"io.delta:{artifact}:{delta}", *connector]


def _fetch(package: str, folder: Path) -> None:
    try:
        gateway = launch({"spark.jars.packages": package}, {})
    except LaunchError as error:
        raise UserError(
            f"Could not fetch {package} from Maven Central. Set DEFAULT_ARTIFACT_REPOSITORY to your mirror, or "
            "CTQ_JARS to a folder of the jars; CTQ_SPARK_LOG=FILE keeps the resolver's output."
        ) from error
    jars = gateway.jvm.System.getProperty("spark.jars").split(",")
    gateway.close()
    gateway.proc.communicate()
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        staged = Path(scratch, "jars")
        staged.mkdir()
        for jar in jars:
            shutil.copy(url2pathname(urlsplit(jar).path), staged)
        # Another run may have filled the folder meanwhile.
        with suppress(OSError):
            staged.rename(folder)


def find_jars(wanted: Sequence[str]) -> list[Path]:
    """The jars in the folder CTQ_JARS; without it, those of these packages and their dependencies."""
    if given := os.environ.get("CTQ_JARS"):
        jars = sorted(Path(given).resolve().rglob("*.jar"))
        for package in wanted:
            _, artifact, version = package.split(":")
            if not any(jar.name.endswith(f"{artifact}-{version}.jar") for jar in jars):
                raise UserError(f"CTQ_JARS ({given}) lacks {artifact}-{version}.jar. Add {package} and what it needs.")
        return jars
    folders = {package: cache_folder() / "jars" / package.replace(":", "_") for package in wanted}
    try:
        for package, folder in folders.items():
            if not folder.exists():
                _fetch(package, folder)
    except OSError as error:
        raise UserError(f"Cannot keep Spark's jars ({error}). Set XDG_CACHE_HOME to a writable folder.") from error
    return [jar for folder in folders.values() for jar in sorted(folder.glob("*.jar"))]
