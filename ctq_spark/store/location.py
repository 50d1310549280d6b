"""What an output names: a folder of Delta tables, or a schema of named ones."""

import os
import re
from pathlib import Path

import pyarrow.fs as pafs

from ctq_spark.ingest.files import filesystem

ON_DATABRICKS = "DATABRICKS_RUNTIME_VERSION" in os.environ

_SCHEMA = re.compile(r"(?:\w+|`[^`]+`)\.(?:\w+|`[^`]+`)")
_TABLE = re.compile(r"(?:\w+|`[^`]+`)(?:\.(?:\w+|`[^`]+`)){0,2}")
_URI = re.compile(r"[A-Za-z][\w+.-]+:/")


def is_schema(where: str) -> bool:
    """`catalog.schema`, unless a folder has that name."""
    return bool(_SCHEMA.fullmatch(where)) and not Path(where).exists()


def may_be_table(name: str) -> bool:
    return bool(_TABLE.fullmatch(name)) and not Path(name).exists()


def is_delta_folder(uri: str) -> bool:
    """Whether a table's first commit has landed here."""
    files, path = filesystem(uri)
    if files.get_file_info(f"{path}/_delta_log").type != pafs.FileType.Directory:
        return False
    return any(entry.extension == "json" for entry in files.get_file_info(pafs.FileSelector(f"{path}/_delta_log")))


def absolute(folder: str) -> str:
    """A URI as it is, and a local path in full, since Spark and its workers have working folders of their own."""
    if folder.startswith("file:"):
        folder = filesystem(folder)[1]
    return folder.rstrip("/") if _URI.match(folder) else str(Path(folder).expanduser().resolve())


def for_hadoop(uri: str) -> str:
    """Open-source Spark reaches S3 as `s3a`."""
    return uri if ON_DATABRICKS else re.sub(r"^s3://", "s3a://", uri)
