"""A first look at a file: its format and identity, and how to share it out."""

import re
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import PurePosixPath

import pyarrow as pa
import pyarrow.parquet as pq

from ctq_spark.errors import UserError
from ctq_spark.ingest.account import Account, Mark
from ctq_spark.ingest.columns import MissingColumnError
from ctq_spark.ingest.content import CHECK_BYTES, Content, TruncatedError, fingerprint, opened
from ctq_spark.ingest.files import InputFile
from ctq_spark.ingest.formats import FORMATS
from ctq_spark.ingest.formats.arrow import Typed
from ctq_spark.ingest.formats.base import Format, Head, TextFormat
from ctq_spark.ingest.formats.json_lines import sample_objects
from ctq_spark.ingest.formats.parquet import parquet_batches
from ctq_spark.ingest.lines import Framing
from ctq_spark.ingest.scan import NEWLINE, RETURN
from ctq_spark.ingest.settings import InputSettings

_HEAD_BYTES = 1 << 15
_LONG_HEAD_BYTES = 1 << 22
_EXPANSION = 10
_MARKER = re.compile(
    r"_SUCCESS|_(?:common_)?metadata|_(?:started|committed)_.*|\.DS_Store|\._.*|\.git(?:keep|ignore)|\.keep|Thumbs\.db"
    r"|desktop\.ini|ELBAccessLogTestFile|~\$.*|\.~lock\..*|.*_\$folder\$|.*\.(?:crc|md5|sha1|sha256|sha512|pid|swp)"
    r"|(?:MD5|SHA\d+)SUMS"
)
_ERROR_LINE = re.compile(
    rb"\d{4}/\d\d/\d\d \d\d:\d\d:\d\d \[\w+\] "  # nginx
    rb"|\[\w{3} \w{3} [ \d]\d [\d:.]+ \d{4}\] \[|AH\d{5}: "  # Apache
    rb"|\d\d-\w{3}-\d{4} [\d:.]+ (?:SEVERE|WARNING|INFO|CONFIG|FINE)"  # Tomcat
    rb"|\[\d\d-\w{3}-\d{4} [\d:]+[^\]]*\] (?:PHP|NOTICE|WARNING|ERROR)"  # PHP
    rb"|#Fields: .* s-reason"  # HTTP.sys
)
_REQUEST_BEGUN = re.compile(rb'(?:\S*[.:]\S* ){1,2}- .{0,2000}$|\{"[^}]{0,2000}$')
_OTHER_FILES = {
    b"PK\x03\x04": "a zip archive or an Excel workbook. Unpack it, or save it as CSV",
    b"\x28\xb5\x2f\xfd": "compressed with zstd. Unpack it, or compress it with gzip",
    b"[": "not in a known format. If it is a JSON array, write one object a line; if a log, set input.log_format",
    b"{": "not one JSON object a line. Rewrite it so, as with jq -c",
}


@dataclass(frozen=True)
class Probe:
    """What the head of a file says about it."""

    file: InputFile
    format: str
    skipped: str | None = None
    """Why the file holds nothing to read, if so."""
    source: int = 0
    """Stands for the file's beginning, and so stays the same when it grows, is renamed or is compressed."""
    layout: Format | None = None
    content: Content | None = None
    framing: Framing | None = None
    row_groups: tuple[tuple[int, int], ...] = ()
    """Of a Parquet file: rows and uncompressed bytes."""
    opening: tuple[int, int] = (0, 0)
    """The length and a hash of the first raw bytes."""

    def check_unreplaced(self) -> None:
        """Rotation can put another file under a local name after the probe. Its views would be stored twice."""
        if "://" not in self.file.uri:
            with opened(self.file) as stream:
                if fingerprint(stream.read(self.opening[0])) != self.opening[1]:
                    raise OSError(f"{self.file.uri} was replaced while it was being read. Run again.")

    def place(self, position: int) -> str:
        """A position as people count it. This reads the file up to there."""
        if not (self.content and self.framing):
            return f"row {position + 1:,}"
        line = 1
        with closing(self.content.chunks()) as chunks, suppress(TruncatedError):
            while position > 0 and (chunk := next(chunks, b"")):
                line, position = line + chunk.count(self.framing.newline, 0, position), position - len(chunk)
        return f"line {line:,}"


@dataclass(frozen=True)
class Piece:
    """A part of a file that one task reads: whole records from `start` to `end`, which count rows in Parquet."""

    probe: Probe
    cost: int
    """Estimated uncompressed bytes."""
    layout: Format
    """The format as it stands at `start`."""
    start: int = 0
    end: int | None = None
    resume: Mark | None = None
    """Of a compressed file: where to begin, if its content up to there turns out to be the same."""


@contextmanager
def naming(name: str) -> Iterator[None]:
    """Put the name of a file or table before the mistakes that are found in it."""
    try:
        yield
    except UserError as error:
        raise UserError(str(error) if name in str(error) else f"{name}: {error}") from None


def probe(file: InputFile, settings: InputSettings) -> Probe:
    """Look at the head of a file. Raises UserError for an unknown format, a missing column or ambiguous dates."""
    if _MARKER.fullmatch(PurePosixPath(file.uri).name):
        return Probe(file, "none", "checksum or marker file")
    if not file.size:
        return Probe(file, "none", "empty")
    with naming(file.uri):
        with opened(file) as stream:
            first = stream.read(min(file.size, 1024))
            if first.startswith(b"PAR1"):
                return _probe_parquet(file, stream, settings)
        content = Content.of(file, first, settings.encoding)
        return replace(_probe_content(content, settings), opening=(len(first), fingerprint(first)))


def _probe_content(content: Content, settings: InputSettings) -> Probe:
    """A short head is enough for nearly every file. Any doubt is settled on a long one."""
    head, whole = _head(content, _HEAD_BYTES, settings)
    if not whole:
        with suppress(UserError):
            if not (found := _probe_text(content, head, settings)).skipped:
                return found
        head, _ = _head(content, _LONG_HEAD_BYTES + settings.max_line_bytes, settings)
    return _probe_text(content, head, settings)


def _head(content: Content, size: int, settings: InputSettings) -> tuple[Head, bool]:
    """About `size` bytes of whole lines, and whether that is all there is."""
    text, offset, whole, cut = b"", 0, False, False
    with closing(content.chunks()) as chunks:
        try:
            while len(text) < size:
                text += next(chunks)
                offset, text = offset + len(text) - len(text.lstrip(b"\0")), text.lstrip(b"\0")
        except (StopIteration, TruncatedError) as stop:
            whole, cut = True, isinstance(stop, TruncatedError)
    newline = RETURN if RETURN in text[:-1] and NEWLINE not in text else NEWLINE
    if (cut or not whole) and (newline in text or len(text) <= settings.max_line_bytes):
        text = text[: text.rfind(newline) + 1]
    return Head(text, offset, Framing(settings.max_line_bytes, newline), cut), whole


def _probe_text(content: Content, head: Head, settings: InputSettings) -> Probe:
    file, lines = content.file, [line for _, line in head.lines]
    if not head.text.removeprefix(b"\xef\xbb\xbf").strip():
        return Probe(file, "none", "truncated before its first line ends" if head.truncated else "empty")
    if head.text[257:263] in (b"ustar\0", b"ustar ") and b"\0" in head.text[:257]:
        raise UserError("it is a tar archive. Unpack it, or leave it out.")
    errors = sum(bool(_ERROR_LINE.match(line)) for line in lines)
    try:
        if errors and lines[0].startswith(b"#Software: Microsoft HTTP API"):
            return Probe(file, "error log", "error log")
        layout = next(filter(None, (kind.recognise(head, settings) for kind in FORMATS)), None)
    except MissingColumnError:
        messages = sample_objects(head)
        if not (errors or (messages and all({"level", "msg"} <= entry.keys() for entry in messages))):
            raise
        layout, errors = None, 1
    if layout is None:
        if errors:
            return Probe(file, "error log", "error log")
        if lines and all(line.startswith(b"#") for line in lines):
            return Probe(file, "none", "header only")
        if len(lines) == 1 and head.framing.newline not in head.text and _REQUEST_BEGUN.match(lines[0]):
            return Probe(file, "none", "its first line is still being written")
        raise UserError(_unknown(head, settings))

    sample = head.records(layout.quoted_separator)
    line_ends = sample.columns["line"].ends
    layout.parse(sample)
    if not len(sample) and not sample.account.unreadable:
        return Probe(file, layout.name, "header only")
    first_end = line_ends[sample.rows[0]] if len(sample) else line_ends[-1]
    source = fingerprint(bytes(min(head.offset, 8)) + head.text[:first_end])
    framing = replace(head.framing, separator=layout.quoted_separator)
    return Probe(file, layout.name, None, source, layout.fitted(sample, settings), content, framing)


def _unknown(head: Head, settings: InputSettings) -> str:
    for magic, advice in _OTHER_FILES.items():
        if head.text.startswith(magic):
            return f"it is {advice}."
    if len(head.text.partition(bytes([head.framing.newline]))[0]) > settings.max_line_bytes:
        return f"line 1 is longer than input.max_line_bytes ({settings.max_line_bytes:,}). Raise that, if it is a log."
    if b"\0" in head.text[:1024]:
        return "it is not UTF-8 text, gzip or Parquet. Leave it out of the input, or set input.encoding."
    if settings.log_format:
        return "line 1 fits neither input.log_format nor a known format. Compare it with the server's configuration."
    return (
        "line 1 is in no known format. Set input.log_format to the server's LogFormat or log_format, "
        "or leave the file out with a glob such as 'logs/access*'."
    )


def _probe_parquet(file: InputFile, stream: pa.NativeFile, settings: InputSettings) -> Probe:
    try:
        parquet = pq.ParquetFile(stream)
    except (pa.ArrowException, OSError):
        raise UserError("this Parquet file is damaged or still being written. Replace it, or leave it out.") from None
    metadata = parquet.metadata
    if not metadata.num_rows:
        return Probe(file, "Parquet", "empty")
    layout = Typed.of("Parquet", parquet.schema_arrow, settings)
    # Spark's default timestamps carry no zone, but are instants.
    if any(column.physical_type == "INT96" for column in parquet.schema):
        layout = replace(layout, instants_are_utc=True)
    sample = layout.records(next(parquet_batches(parquet, layout, None, 4096)), 0, Account())
    footer = stream.read_at(metadata.serialized_size + 8, max(stream.size() - metadata.serialized_size - 8, 0))
    groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
    sizes = tuple((group.num_rows, max(group.total_byte_size, 100 * group.num_rows)) for group in groups)
    return Probe(file, layout.name, None, fingerprint(footer), layout.fitted(sample, settings), row_groups=sizes)


def pieces(probe: Probe, resume: Mark | None, piece_bytes: int) -> list[Piece]:
    """The parts of the file that are still to read: at least one, even if empty, unless the file is skipped."""
    layout, content, framing, size = probe.layout, probe.content, probe.framing, probe.file.size
    if layout is None:
        return []
    if not (isinstance(layout, TextFormat) and content and framing):
        return _parquet_pieces(probe, layout, resume, piece_bytes)
    if not content.seekable:
        return [Piece(probe, size * (_EXPANSION if content.compression else 1), layout, resume=resume)]
    same = (
        resume
        and resume.end <= size
        and fingerprint(content.between(resume.end - CHECK_BYTES, resume.end)) == resume.check
    )
    cuts = [resume.end if resume and same else 0]
    count = -(-(size - cuts[0]) // piece_bytes)
    for target in [cuts[0] + (size - cuts[0]) * index // count for index in range(1, count)]:
        start = target - framing.limit if framing.separator else target
        window = content.between(start, target + 2 * framing.limit)
        found = framing.boundary(window, start <= 0, target - max(start, 0))
        if found and cuts[-1] < max(start, 0) + found < size:
            cuts.append(max(start, 0) + found)
    parts = []
    for previous, start, end in zip([0, *cuts], cuts, [*cuts[1:], size], strict=False):
        if layout.changes and start < size:
            layout = layout.after(content.chunks(previous, start))
        parts.append(Piece(probe, end - start, layout, start, end))
    return parts


def _parquet_pieces(probe: Probe, layout: Format, resume: Mark | None, piece_bytes: int) -> list[Piece]:
    start = row = resume.end if resume and resume.check == probe.source else 0
    parts, cost, passed = [], 0, 0
    for rows, size in probe.row_groups:
        passed += rows
        if passed > start:
            if cost and cost + size > piece_bytes:
                parts.append(Piece(probe, cost, layout, start, row))
                start, cost = row, 0
            row, cost = passed, cost + size
    return [*parts, Piece(probe, cost, layout, start, row)]
