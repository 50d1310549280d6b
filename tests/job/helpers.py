"""Writing small inputs, and reading outputs as a user would: with delta-rs."""

import datetime as dt
import shutil

from ctq_spark import Config
from ctq_spark.store.folder import Folder

AGENT = "Mozilla/5.0 (X11; Linux x86_64; rv:123.0) Gecko/20100101 Firefox/123.0"
MARCH = dt.datetime(2024, 3, 1, tzinfo=dt.UTC)


def at(seconds):
    return MARCH + dt.timedelta(seconds=seconds)


def line(client, seconds, page, status=200):
    time = f"{at(seconds):%d/%b/%Y:%H:%M:%S +0000}"
    return f'192.0.2.{client} - - [{time}] "GET {page} HTTP/1.1" {status} 512 "-" "{AGENT}"\n'


def write_csv(path, views):
    path.write_text("visitor,time,page\n" + "".join(f"{v},{at(s).isoformat()},{page}\n" for v, s, page in views))
    return path


def rows(output, table, *columns, **equal):
    """Sorted tuples of these columns, or every row as a dictionary."""
    found = Folder(str(output)).records(table, columns or None, **equal)
    return sorted((tuple(row.values()) for row in found), key=repr) if columns else found


def views(output):
    return rows(output, "page_views", "visitor", "time", "page", "referrer")


def sessions(output):
    return rows(output, "sessions", "visitor", "start", "end", "pages", "dwell", "referrers")


def versions(output):
    """How many commits each table has."""
    return {log.parent.name: len(list(log.glob("*.json"))) for log in output.glob("*/_delta_log")}


def changed(config, **settings):
    return Config(**config.model_dump(exclude_unset=True) | settings)


def copied(config, folder):
    """The same job on a copy of its output, so that a test may change it."""
    return changed(config, output=shutil.copytree(config.output, folder / "copy"))
