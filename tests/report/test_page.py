from pathlib import Path

import pytest

from ctq_spark.errors import UserError
from ctq_spark.report.page import render, write_report
from tests.builders import histories_of, vocabulary_of
from tests.report.outputs import Memory, fit


def test_it_names_no_private_page_and_no_folder(hostile):
    page = render(hostile)
    assert "secret-" not in page
    assert hostile.tables.where not in page


def test_it_accounts_for_the_lines_since_the_last_run(hostile):
    assert "What became of 2,000 lines" in render(hostile)


@pytest.mark.parametrize(("min_visitors", "shown"), [(4, True), (5, False)])
def test_a_path_or_move_needs_min_visitors(tmp_path, min_visitors, shown):
    histories = histories_of([[[0, 1]]] * 4 + [[[0], [1]]] * 4)
    record = Memory(tmp_path).publish(*fit(histories, vocabulary_of(2)), histories, min_visitors=min_visitors)
    page = render(record)
    assert ('class="path"' in page, 'class="quiet chance"' in page) == (shown, shown)


def test_it_goes_to_the_output_or_where_it_is_told(hostile, tmp_path):
    default = Path(write_report(hostile))
    assert default == Path(hostile.tables.where) / "report.html"
    assert default.stat().st_size < 3_000_000
    chosen = tmp_path / "new" / "today.html"
    assert write_report(hostile, chosen.as_uri()) == str(chosen)
    assert chosen.read_bytes() == default.read_bytes()


def test_it_replaces_nothing_but_a_web_page(hostile, tmp_path):
    log = tmp_path / "access.log"
    log.write_text("kept")
    with pytest.raises(UserError, match=r"\.html"):
        write_report(hostile, str(log))
    with pytest.raises(UserError, match="Cannot write"):
        write_report(hostile, str(log / "report.html"))
    assert log.read_text() == "kept"
