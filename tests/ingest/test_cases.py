import csv
from pathlib import Path

import pytest

from tests.ingest.reading import read

CASES = sorted((Path(__file__).parents[1] / "cases").iterdir())
SETTINGS = {
    "csv-local-time-needs-config": {
        "visitor": "Besucher",
        "time": "Zeitpunkt",
        "page": "Seite",
        "time_format": "dd.MM.yyyy HH:mm:ss",
        "timezone": "Europe/Berlin",
    }
}


@pytest.mark.parametrize("piece_bytes", [1 << 30, 200])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_case_gives_its_expected_views(case, piece_bytes):
    (path,) = (path for path in case.iterdir() if path.name not in ("note.txt", "expected.csv"))
    result = read(path, piece_bytes=piece_bytes, **SETTINGS.get(case.name, {}))

    main = max(result.account.hosts, key=result.account.hosts.get, default=None)
    once = {view["event"] or view["position"]: view for view in result.views}.values()
    labels, rows = {}, []
    for view in sorted(once, key=lambda view: view["time"]):
        page = view["page"] if view["host"] in (None, main) else f"//{view['host']}{view['page']}"
        label = labels.setdefault(view["visitor"], chr(ord("A") + len(labels)))
        rows.append([label, view["time"].strftime("%Y-%m-%dT%H:%M:%SZ"), page])
    with (case / "expected.csv").open(encoding="utf-8", newline="") as expected:
        assert sorted(rows, key=lambda row: row[0]) == list(csv.reader(expected))[1:]
