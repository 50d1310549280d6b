"""Files as they are found: compressed, growing, rotated, damaged, or no log at all."""

import bz2
import gzip
import io
import lzma

import pytest
from rich.console import Console

from ctq_spark.errors import UserError
from ctq_spark.ingest import lines
from ctq_spark.ingest.files import list_files
from ctq_spark.ingest.inspection import inspect_paths
from ctq_spark.ingest.probe import pieces, probe
from ctq_spark.ingest.reader import read_piece
from ctq_spark.ingest.settings import InputSettings, PageSettings
from tests.ingest.reading import BROWSER, combined, rules

ERROR_LOG = '2024/03/01 10:00:20 [error] 31#31: *7 open() failed, client: 192.0.2.1, request: "GET /a HTTP/1.1"\n'
PACKINGS = [bytes, gzip.compress]


def log(start, stop):
    return "".join(combined(f"/{index}", second=index) for index in range(start, stop)).encode()


def pages(start, stop):
    return [f"/{index}" for index in range(start, stop)]


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(lines, "BLOCK_BYTES", 3000)


def test_paths_folders_and_globs(tmp_path):
    names = ["a/x.log", "a/b/y.log", "a/b/z.gz", "a/out/t.log", "c [1]/_w.log"]
    for name in names:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("x")

    def found(*paths):
        files = list_files([f"{tmp_path}/{path}" for path in paths], skip=f"file://{tmp_path}/a/out/")
        return [file.uri.removeprefix(f"{tmp_path}/") for file in files]

    assert found("a", "a/x.log") == ["a/b/y.log", "a/b/z.gz", "a/x.log"]
    assert found("*/*.log") == ["a/x.log", "c [1]/_w.log"]
    assert found("a/**/*.{gz,bz2}") == ["a/b/z.gz"]
    assert found("c [1]") == ["c [1]/_w.log"]
    with pytest.raises(UserError, match="No files at"):
        found("a", "b*")


@pytest.mark.parametrize("pack", [gzip.compress, bz2.compress, lzma.compress])
def test_joined_members_are_one_file_with_the_same_source(pack, read_text, small_blocks):
    text = log(0, 400)
    packed, plain = (
        read_text(pack(text[:50]) + pack(b"") + pack(text[50:]) + bytes(9), max_line_bytes=1024),
        read_text(text),
    )
    assert packed.views == plain.views
    assert (packed.probe.source, packed.account.mark) == (plain.probe.source, plain.account.mark)
    assert not packed.account.truncated


def test_a_truncated_gzip_gives_its_complete_lines(read_text):
    text = log(0, 400)
    stored = gzip.compress(text, compresslevel=0)
    result = read_text(stored[: stored.index(b"/300 HTTP") + 20])
    assert (result.pages, result.account.truncated) == (pages(0, 300), True)
    assert result.account.reasons == {"cut off": 1}


@pytest.mark.parametrize("pack", PACKINGS)
@pytest.mark.parametrize("piece_bytes", [2000, 1 << 30])
def test_a_grown_file_is_read_from_its_mark(pack, piece_bytes, read_text, small_blocks):
    first = read_text(log(0, 51).rstrip())
    assert first.column("open") == [False] * 50 + [True]
    assert first.account.mark.end == len(log(0, 50))

    grown = read_text(pack(log(0, 90)), resume=first.account.mark, piece_bytes=piece_bytes, max_line_bytes=1024)
    assert (grown.pages, grown.account.start) == (pages(50, 90), first.account.mark.end)
    assert grown.probe.source == first.probe.source
    assert grown.views[0]["position"] == first.views[-1]["position"]
    again = read_text(pack(log(0, 90)), resume=grown.account.mark)
    assert (again.account.lines, again.account.mark) == (0, grown.account.mark)


@pytest.mark.parametrize("pack", PACKINGS)
@pytest.mark.parametrize("other", [log(0, 10), log(0, 1) + log(100, 190)], ids=["shorter", "different"])
def test_another_file_with_the_same_beginning_is_read_whole(pack, other, read_text):
    mark = read_text(log(0, 50)).account.mark
    assert read_text(pack(other), resume=mark).views == read_text(other).views


@pytest.mark.parametrize("pack", PACKINGS)
def test_resuming_knows_the_fields_in_force(pack, read_text):
    start = "#Fields: date time c-ip cs-uri-stem\n2024-03-01 10:00:00 192.0.2.1 /a\n"
    start += "#Fields: cs-uri-stem c-ip date time\n/b#Fields:x 192.0.2.1 2024-03-01 10:00:00\n"
    mark = read_text(start).account.mark
    result = read_text(pack(f"{start}/c 192.0.2.1 2024-03-01 10:00:00\n".encode()), resume=mark, timezone="Asia/Tokyo")
    assert [(view["page"], view["time"].hour) for view in result.views] == [("/c", 10)]


def test_only_what_was_listed_is_read_and_a_replaced_file_is_noticed(tmp_path):
    (tmp_path / "log").write_bytes(log(0, 5))
    (piece,) = pieces(probe(list_files([str(tmp_path)])[0], InputSettings()), None, 1 << 20)
    (tmp_path / "log").write_bytes(log(0, 9))
    assert list(read_piece(piece, rules()))[-1].views == 5
    (tmp_path / "log").write_bytes(log(20, 29))
    with pytest.raises(OSError, match="was replaced"):
        list(read_piece(piece, rules()))


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        (combined("/a\0b"), "holds NUL bytes"),
        (combined().replace("2024", "2031"), "time in the future"),
        (combined().replace("Mar", "Mxr"), "time not understood"),
        (combined("/" + "x" * 1500), "line too long"),
        (combined("/" + "x" * 50_000), "line too long"),
        (combined()[:52] + combined(), "does not fit the file's format"),
        (ERROR_LOG, "does not fit the file's format"),
    ],
    ids=range(7),
)
@pytest.mark.parametrize("piece_bytes", [2500, 1 << 30])
def test_a_bad_line_costs_only_itself(line, reason, piece_bytes, read_text, small_blocks):
    result = read_text(log(0, 30) + line.encode() + log(30, 60), max_line_bytes=1024, piece_bytes=piece_bytes)
    assert result.pages == pages(0, 60)
    assert result.account.rejected == [(len(log(0, 30)), reason)]
    assert result.account.mark.end == len(log(0, 60)) + len(line)


def test_any_number_of_nuls_before_a_line_is_skipped(read_text, small_blocks):
    result = read_text(bytes(100_000) + log(0, 3) + bytes(9000) + log(3, 5), max_line_bytes=1024)
    assert (result.pages, result.account.unreadable) == (pages(0, 5), 0)


def test_a_last_line_that_lacks_its_agent_is_no_view(read_text):
    result = read_text(log(0, 3) + log(3, 4).partition(b'2 "-"')[0])
    assert (result.pages, result.account.reasons) == (pages(0, 3), {"cut off": 1})


def test_too_many_unreadable_lines_stop_the_run(read_text):
    text = log(0, 100) + b"192.0.2.9 junk\n" * 21
    with pytest.raises(UserError, match=r"(?s)input: 21 of 121 lines.*line 101.*input\.log_format") as raised:
        read_text(text)
    assert "192.0.2" not in str(raised.value)
    assert read_text(text, max_unreadable_lines=21).account.unreadable == 21
    assert read_text(text + log(0, 400)).account.unreadable == 21


@pytest.mark.parametrize(
    ("content", "why"),
    [
        ("", "empty"),
        (gzip.compress(b"\n"), "empty"),
        ("visitor,time,page\n", "header only"),
        ("#Software: IIS\n#Fields: date time c-ip cs-uri-stem\n", "header only"),
        (ERROR_LOG * 5, "error log"),
        ("[Fri Mar 01 10:00:00.123 2024] [core:notice] [pid 1] AH00094: Command line\n", "error log"),
        ('{"level":"info","ts":1709287190.1,"msg":"serving"}\n', "error log"),
        ("#Software: Microsoft HTTP API 2.0\n#Fields: date time c-ip cs-uri s-reason s-queuename\n", "error log"),
    ],
    ids=range(8),
)
def test_files_that_hold_no_requests_are_skipped_with_a_reason(content, why, read_text):
    assert read_text(content).probe.skipped == why


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("192.0.2.1 came by at noon\n" * 3, r"input: line 1 is in no known format\. Set input\.log_format"),
        ("some notes", "no known format"),
        ("x" * 5_000_000, r"input\.max_line_bytes"),
        (b"PK\x03\x04\x14\0\0\0\n", "Excel"),
        (b"PAR1 and no more", "Parquet file is damaged"),
        ('[{"user": 1, "time": 1710338706, "url": "/"}]', "one object a line"),
    ],
    ids=range(6),
)
def test_unknown_files_are_refused(content, message, read_text):
    with pytest.raises(UserError, match=message):
        read_text(content)


def test_inspect_shows_formats_pages_and_what_is_dropped(tmp_path):
    text = combined("/[red]shoes") * 2 + combined(r"/\x1b[2J.png") + combined("/x", agent="Googlebot/2.1") + "junk\n"
    (tmp_path / "access.log").write_text(text)
    (tmp_path / "error.log").write_text(ERROR_LOG)
    (tmp_path / "notes.txt").write_text("to do\n")
    console = Console(file=io.StringIO(), width=200)
    with pytest.raises(UserError, match=r"notes\.txt"):
        inspect_paths([str(tmp_path)], InputSettings(), PageSettings(), console)
    shown = " ".join(console.file.getvalue().split())
    for part in ("combined:", "skipped: error log", "2 /[red]shoes", r"static asset /\x1b[2J.png", "line 5: does not"):
        assert part in shown
    assert not any(secret in shown for secret in ("\x1b", "192.0.2.1", BROWSER, "Googlebot"))
