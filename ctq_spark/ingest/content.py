"""A file's content as UTF-8 bytes, whatever its compression."""

import bz2
import codecs
import hashlib
import lzma
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import pyarrow as pa
from isal import igzip_lib

from ctq_spark.errors import UserError
from ctq_spark.ingest.files import InputFile, filesystem

CHECK_BYTES = 4096
_CHUNK = 1 << 19
_REMOTE_CHUNK = 1 << 23
_DECOMPRESSORS: dict[bytes, Callable[[], Any]] = {
    b"\x1f\x8b": partial(igzip_lib.IgzipDecompressor, igzip_lib.DECOMP_GZIP),
    b"BZh": bz2.BZ2Decompressor,
    b"\xfd7zXZ": lzma.LZMADecompressor,
}
_DAMAGE: Any = (igzip_lib.IsalError, lzma.LZMAError, OSError)


class TruncatedError(Exception):
    """Compressed data broke off. Everything before that point has been delivered."""


def fingerprint(content: bytes) -> int:
    """An int64 that stands for these bytes."""
    return int.from_bytes(hashlib.blake2b(content, digest_size=8).digest(), "little", signed=True)


@contextmanager
def opened(file: InputFile) -> Iterator[pa.NativeFile]:
    """The raw file. Failing to open it is the user's to mend; a failure while reading may pass, and is retried."""
    system, path = filesystem(file.uri)
    try:
        stream = system.open_input_file(path)
    except OSError as error:
        raise UserError(f"Cannot read {file.uri}: {error}") from None
    with stream:
        yield stream


@dataclass(frozen=True)
class Content:
    """Offsets count bytes after decompression and decoding."""

    file: InputFile
    compression: bytes | None
    """The first bytes of its kind of compressed file."""
    encoding: str

    @classmethod
    def of(cls, file: InputFile, first: bytes, encoding: str) -> "Content":
        """The content of a file that begins with these bytes."""
        compression = next((magic for magic in _DECOMPRESSORS if first.startswith(magic)), None)
        marked = first.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        return cls(file, compression, "utf-16" if marked else encoding)

    @property
    def seekable(self) -> bool:
        """Whether reading can start in the middle at no cost."""
        return self.compression is None and self.encoding == "utf-8"

    def chunks(self, start: int = 0, end: int | None = None) -> Generator[bytes, None, None]:
        """The content in order. Only seekable content takes a range."""
        with opened(self.file) as stream:
            chunks = self._raw(stream, start, self.file.size if end is None else min(end, self.file.size))
            if self.compression:
                chunks = _decompress(chunks, _DECOMPRESSORS[self.compression])
            if self.encoding != "utf-8":
                # Undecodable bytes become NULs, which cost their line.
                texts = codecs.iterdecode(chunks, self.encoding, "replace")
                chunks = (text.replace("\ufffd", "\0").encode(errors="replace") for text in texts)
            yield from chunks

    def between(self, start: int, end: int) -> bytes:
        """A short range of seekable content."""
        return b"".join(self.chunks(max(start, 0), end))

    def _raw(self, stream: pa.NativeFile, at: int, end: int) -> Iterator[bytes]:
        # The first read is small, since a probe stops after it.
        size, most = 1 << 15, _REMOTE_CHUNK if "://" in self.file.uri else _CHUNK
        while at < end and (chunk := stream.read_at(min(size, end - at), at)):
            at, size = at + len(chunk), most
            yield chunk


def _decompress(chunks: Iterator[bytes], decompressor: Callable[[], Any]) -> Iterator[bytes]:
    """Every member in turn, in chunks of bounded size."""
    member, size = None, 1 << 15
    for chunk in chunks:
        # NULs may pad the space after a member.
        while chunk := chunk if member else chunk.lstrip(b"\0"):
            member = member or decompressor()
            try:
                while text := member.decompress(chunk, size):
                    yield text
                    chunk, size = b"", _CHUNK
                    if member.eof:
                        break
            except _DAMAGE:
                raise TruncatedError from None
            member, chunk = (None, member.unused_data) if member.eof else (member, b"")
    if member:
        raise TruncatedError
