"""The manual says what the code does: its commands and code are run here, on the demo's output."""

import re
import shlex
import shutil
import tomllib
from pathlib import Path

import pytest

from ctq_spark import Config
from ctq_spark.cli import main
from ctq_spark.manual import settings_page
from ctq_spark.store.schemas import TABLES
from ctq_spark.synthetic import write_logs

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", page.read_text())


def test_the_reference_of_settings_is_current():
    assert (ROOT / "docs" / "settings.md").read_text() == settings_page()


@pytest.mark.parametrize("table", sorted(set(TABLES) - {"evaluations"}))
def test_a_tables_columns_are_as_documented(table):
    [row] = re.findall(rf"(?m)^\| `{table}` \|.*", (ROOT / "docs" / "tables.md").read_text())
    assert re.findall(r"`(\w+)`", row.split("|")[3]) == list(TABLES[table].types)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_settings_are_valid(page):
    prose = re.sub(r"`[^`]*`", "", page.read_text())
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        file = page.parent / target if target else page
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", file.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
    for block in blocks(page, "toml"):
        assert Config(**{"output": "lake"} | tomllib.loads(block)).output


@pytest.fixture(scope="module")
def workplace(spark, tmp_path_factory):
    """A folder as the manual imagines it: `logs/`, and the demo's output."""
    folder = tmp_path_factory.mktemp("manual")
    write_logs(folder / "logs", 10_000, seed=3)
    main(["demo", "--output", str(folder / "demo")])
    return folder


@pytest.mark.slow
@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "sh") or blocks(p, "python")], ids=lambda p: p.name)
def test_the_commands_and_code_of_a_page_run(spark, workplace, page, tmp_path, monkeypatch):
    """Blocks marked `console` need a cluster, a user's own data or an hour, and are left to other tests."""
    for name in ("logs", "demo"):
        shutil.copytree(workplace / name, tmp_path / name)
    monkeypatch.chdir(tmp_path)
    names = {"spark": spark}
    for language, block in re.findall(r"(?ms)^```(sh|python)\n(.*?)^```", page.read_text()):
        if language == "python":
            exec(block, names)
            continue
        for command in block.replace("\\\n", "").splitlines():
            program, *arguments = shlex.split(command, comments=True)
            assert Path(program).name == "ctq", f"mark the block with {command!r} as `console`"
            main(arguments)
