"""Reading files through the whole Spark-free interface, as the ingest stage does."""

import pickle
from dataclasses import dataclass
from datetime import UTC, datetime

import pyarrow as pa

from ctq_spark.ingest.account import Account, check_file
from ctq_spark.ingest.files import list_files
from ctq_spark.ingest.probe import Probe, pieces, probe
from ctq_spark.ingest.reader import VIEW_SCHEMA, Rules, read_piece
from ctq_spark.ingest.settings import InputSettings, PageSettings

KEY = b"a key for tests"
NOW = datetime(2026, 1, 1, tzinfo=UTC).timestamp()
BROWSER = "Mozilla/5.0 (X11; Linux x86_64; rv:123.0) Gecko/20100101 Firefox/123.0"


@dataclass
class Result:
    probe: Probe | None
    account: Account
    rows: list[dict]
    pieces: int = 1

    @property
    def views(self):
        return [row for row in self.rows if not row["gone"]]

    def column(self, name):
        return [row[name] for row in self.views]

    @property
    def pages(self):
        return self.column("page")


def rules(pages=None, **settings):
    return Rules(InputSettings(**settings), PageSettings(**(pages or {})), KEY, NOW)


def collect(outputs, found=None):
    batches, account = [], Account()
    for *views, last in outputs:
        batches += views
        account += last
    table = pa.Table.from_batches(batches, VIEW_SCHEMA)
    table.validate(full=True)
    result = Result(found, account, table.to_pylist(), len(outputs))
    assert account.lines == account.views + account.filtered.total() + account.unreadable
    assert account.views == len(result.views)
    return result


def read(path, resume=None, piece_bytes=1 << 30, pages=None, **settings):
    chosen = rules(pages, **settings)
    (file,) = list_files([str(path)])
    found = probe(file, chosen.input)
    parts = pickle.loads(pickle.dumps(pieces(found, resume, piece_bytes)))
    result = collect([list(read_piece(part, chosen)) for part in parts], found)
    check_file(found, result.account, chosen.input)
    return result


def combined(url="/", address="192.0.2.1", second=0, status=200, referrer="-", agent=BROWSER, method="GET", user="-"):
    time = f"01/Mar/2024:{10 + second // 3600}:{second // 60 % 60:02}:{second % 60:02} +0000"
    return f'{address} - {user} [{time}] "{method} {url} HTTP/1.1" {status} 512 "{referrer}" "{agent}"\n'
