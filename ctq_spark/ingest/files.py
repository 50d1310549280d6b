"""Finding the input's files, on any file system that pyarrow knows."""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa
from pyarrow import fs

from ctq_spark.errors import UserError

_WILDCARD = re.compile(r"[*?\[{]")
_GLOB_PARTS = re.compile(r"\*\*/|\*\*|\*|\?|\[[^\]]+\]|\{[^}]*\}|.", re.DOTALL)
_GLOB_MEANING = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}


@dataclass(frozen=True)
class InputFile:
    """A file as it was when listed. A local file's `uri` is its absolute path."""

    uri: str
    size: int
    modified: float
    """Seconds since 1970."""


def filesystem(uri: str) -> tuple[fs.FileSystem, str]:
    """The file system of a path or URI, and the path within it."""
    scheme, separator, rest = uri.partition("://")
    if uri.startswith("file:"):
        return fs.LocalFileSystem(), unquote(re.sub("^file:(//(localhost)?)?", "", uri))
    if not separator:
        return fs.LocalFileSystem(), os.path.normpath(Path(uri).expanduser().absolute())
    authority, _, path = rest.partition("/")
    endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
    try:
        system, root = _remote("s3" if scheme in ("s3a", "s3n") else scheme, authority, endpoint)
    except (pa.ArrowException, OSError) as error:
        raise UserError(f"Cannot open {uri}: {error}") from None
    return system, f"{root.rstrip('/')}/{path}".rstrip("/")


@lru_cache(32)
def _remote(scheme: str, authority: str, endpoint: str | None) -> tuple[fs.FileSystem, str]:
    if scheme == "s3" and endpoint:
        region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION") or "us-east-1"
        return fs.S3FileSystem(endpoint_override=endpoint, region=region), authority
    return fs.FileSystem.from_uri(f"{scheme}://{authority}/")


def list_files(paths: Iterable[str], skip: str | None = None) -> list[InputFile]:
    """Every file that the paths name, once each and sorted, except those under the folder `skip`."""
    skipped = f"{_canonical(skip)}/" if skip else None
    found: dict[str, InputFile] = {}
    for path in map(str, paths):
        try:
            files = [file for file in _expand(path) if not (skipped and file.uri.startswith(skipped))]
        except OSError as error:
            raise UserError(f"Cannot list {path}: {error}") from None
        if not files:
            raise UserError(f"No files at {path}. Give --input a file, folder, glob, URI or table that exists.")
        found.update((file.uri, file) for file in files)
    return sorted(found.values(), key=lambda file: file.uri)


def _canonical(uri: str) -> str:
    return _prefix(uri) + filesystem(uri)[1].rstrip("/")


def _prefix(uri: str) -> str:
    """What turns a path within the file system back into a URI."""
    if "://" not in uri or uri.startswith("file:"):
        return ""
    scheme, _, rest = uri.partition("://")
    authority = rest.partition("/")[0]
    root = filesystem(f"{scheme}://{authority}/")[1]
    return f"{'s3' if scheme in ('s3a', 's3n') else scheme}://{authority}".removesuffix(root)


def _expand(uri: str) -> Iterator[InputFile]:
    system, path = filesystem(uri)
    prefix = _prefix(uri)
    found = [system.get_file_info(path)]
    if found[0].type == fs.FileType.NotFound and _WILDCARD.search(path):
        found = _glob(system, path)
    for entry in found:
        folder = entry.type == fs.FileType.Directory
        for info in system.get_file_info(fs.FileSelector(entry.path, recursive=True)) if folder else [entry]:
            if info.type == fs.FileType.File:
                yield InputFile(prefix + info.path, info.size, (info.mtime_ns or 0) / 1e9)


def _glob(system: fs.FileSystem, pattern: str) -> list[fs.FileInfo]:
    """Walk one level at a time, so that only folders that can hold a match are listed."""
    folder = _WILDCARD.split(pattern)[0].rpartition("/")[0]
    levels = pattern[len(folder) + 1 :].split("/")
    found = [system.get_file_info(folder or "/")]
    while levels:
        deep = "**" in levels[0]
        level, levels = ("/".join(levels), []) if deep else (levels[0], levels[1:])
        wanted = re.compile("".join(map(_glob_part, _GLOB_PARTS.findall(level))))
        found = [
            info
            for parent in found
            if parent.type == fs.FileType.Directory
            for info in system.get_file_info(fs.FileSelector(parent.path, recursive=deep))
            if wanted.fullmatch(info.path.removeprefix(parent.path).lstrip("/"))
        ]
    return found


def _glob_part(part: str) -> str:
    if len(part) > 1 and part[0] == "[":
        return "[" + re.sub("^!", "^", part[1:-1]).replace("\\", "\\\\") + "]"
    if len(part) > 1 and part[0] == "{":
        return f"(?:{'|'.join(map(re.escape, part[1:-1].split(',')))})"
    return _GLOB_MEANING.get(part) or re.escape(part)
