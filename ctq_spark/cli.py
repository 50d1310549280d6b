"""The `ctq` command. Spark is imported only by the commands that need it."""

import argparse
import atexit
import errno
import gc
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich.console import Console

from ctq_spark.errors import UserError
from ctq_spark.terminal import console, note, text

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

    from ctq_spark.config import Config
    from ctq_spark.store.runs import Record

Arguments = argparse.Namespace


def main(argv: Sequence[str] | None = None) -> None:
    """Exits with 2 for a user's mistake, 3 for a refused run, 4 for a busy output and 1 for any other failure."""
    # Searching the libraries' objects for garbage, as they are imported and again at the end, costs half a second.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    arguments = _parser().parse_args(argv)
    try:
        arguments.act(arguments)
    except UserError as error:
        _fail(str(error), error.exit_code)
    except KeyboardInterrupt:
        _fail("Interrupted. What was published stays; run again to finish.", 130)
    except Exception as error:
        if "No space left on device" not in str(error) and getattr(error, "errno", None) != errno.ENOSPC:
            raise
        _fail("The disk is full. What was published stays; free some space and run again.", 1)


def _fail(message: str, code: int) -> None:
    for line in message.splitlines():
        Console(stderr=True, soft_wrap=True).print(text(line, "red"))
    sys.exit(code)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("ctq", description="Audience segments and page recommendations from web logs.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND", dest="command")

    def command(name: str, act: Callable[[Arguments], Any], summary: str, stage: bool = False) -> Any:
        sub = commands.add_parser(name, help=summary, description=summary)
        sub.set_defaults(act=act)
        if stage:
            sub.add_argument(
                "--input", nargs="+", action="extend", metavar="PATH", help="file, folder, glob, URI or table"
            )
            sub.add_argument("--date", metavar="YYYY-MM-DD", help="the last day to train on (default: the newest)")
            sub.add_argument("--force", action="store_true", default=None, help="publish even if a check refuses")
        if name != "inspect":
            sub.add_argument("--output", metavar="WHERE", help="folder, URI or catalog.schema")
        sub.add_argument("--config", metavar="FILE", help="settings in TOML")
        sub.add_argument("--set", nargs="+", action="extend", default=[], metavar="KEY=VALUE", help="settings")
        return sub

    command("run", _stage, "the whole job: ingest, train, recommend and report", stage=True)
    command("demo", _demo, "run the whole job on generated logs (default output: ./demo)")
    inspect = command("inspect", _inspect, "show how files would be read, before a long run")
    inspect.add_argument("input", nargs="+", metavar="PATH")
    command("ingest", _stage, "add what is new in the input to page_views and sessions", stage=True)
    command("train", _stage, "fit, check and store the models", stage=True)
    recommend = command("recommend", _stage, "publish the newest run's lists", stage=True)
    recommend.add_argument("--model", help="another model that the run trained")
    recommend.add_argument("--table", help="write the visitors' lists to this table, and publish nothing")
    evaluate = command("evaluate", _stage, "score models on clicks that they have not seen", stage=True)
    evaluate.add_argument("--lists", metavar="TABLE", help="also score these lists of your present recommender")
    report = command("report", _report, "write the published run's report", stage=True)
    report.add_argument("--to", metavar="FILE", help="default: report.html in the output folder")
    show = command("show", _show, "print the lists of a visitor or a page, or the default list")
    subject = show.add_mutually_exclusive_group()
    subject.add_argument("--visitor", metavar="ID")
    subject.add_argument("--page", metavar="PATH")
    command("runs", _runs, "list the stored runs")
    rollback = command("rollback", _rollback, "publish an earlier run again")
    rollback.add_argument("--run", metavar="RUN_ID", help="default: the run published before this one")
    forget = command("forget", _forget, "erase visitors from every table, for good")
    forget.add_argument("--visitor", nargs="+", action="extend", default=[], metavar="ID")
    forget.add_argument("--file", help="a file with one id a line")
    export = command("export", _export, "write the lists as JSON lines, and a folder for Recommender")
    export.add_argument("--to", required=True, metavar="FOLDER")
    return parser


def _config(arguments: Arguments, **defaults: Any) -> "Config":
    from ctq_spark.config import Config, parse_overrides

    keys = {name: name for name in ("input", "output", "date", "force", "model")} | {"lists": "evaluate.lists"}
    given = {key: value for name, key in keys.items() if (value := getattr(arguments, name, None)) is not None}
    return Config.load(arguments.config, defaults | parse_overrides(arguments.set) | given)


def _spark(config: "Config", *more: str | None) -> "SparkSession":
    from ctq_spark.session import is_temporary_catalog, start_spark
    from ctq_spark.store.location import is_direct, is_schema, is_table

    others = [*filter(None, more)]
    blocks_only = is_direct(config.output, config.delta_engine) and not (
        others or any(map(is_table, config.input.paths))
    )
    spark = start_spark([*config.input.paths, config.output, *others], blocks_only, preload="ctq_spark.pipeline")
    if is_schema(config.output) and is_temporary_catalog(spark):
        raise UserError(
            f"The output {config.output} reads as catalog.schema, but this Spark has no lasting catalog. "
            f"For a folder, write ./{config.output}"
        )
    return spark


def _stage(arguments: Arguments) -> None:
    config = _config(arguments)
    if arguments.command in ("run", "ingest") and not config.input.paths:
        raise UserError("No input. Give --input a file, folder, glob, URI or table.")
    table = getattr(arguments, "table", None)
    spark = _spark(config, table, config.evaluate.lists)
    from ctq_spark import pipeline

    getattr(pipeline, arguments.command)(spark, config, *([table] if table else []))


def _demo(arguments: Arguments) -> None:
    from ctq_spark.demo import run_demo

    config = _config(arguments, output=Path("demo"))
    run_demo(_spark(config), config)


def _inspect(arguments: Arguments) -> None:
    from ctq_spark.ingest.inspection import inspect_paths

    config = _config(arguments, output="unused")
    inspect_paths(config.input.paths, config.input, config.pages, console)


def _record(config: "Config") -> "Record":
    """A folder is read with no JVM."""
    from ctq_spark.store.folder import Folder
    from ctq_spark.store.location import is_schema
    from ctq_spark.store.runs import Record

    if not is_schema(config.output):
        return Record(Folder(config.output, config.state))
    spark = _spark(config)
    from ctq_spark.store.lake import Lake

    return Record(Lake(spark, config.output, config.state, config.delta_engine))


def _report(arguments: Arguments) -> None:
    from ctq_spark.report.page import write_report

    console.print(f"Report: {write_report(_record(_config(arguments)), arguments.to)}")


def _show(arguments: Arguments) -> None:
    from ctq_spark.showing import show

    show(_record(_config(arguments)), arguments.visitor, arguments.page)


def _runs(arguments: Arguments) -> None:
    from ctq_spark import summary

    record = _record(_config(arguments))
    if not record.runs:
        raise UserError(f"{record.tables.where} holds no run. Check the output, or run `ctq run` first.")
    summary.runs(record)


def _rollback(arguments: Arguments) -> None:
    config = _config(arguments)
    spark = _spark(config)
    from ctq_spark import pipeline

    pipeline.rollback(spark, config, arguments.run)


def _forget(arguments: Arguments) -> None:
    from ctq_spark.user_files import read_lines

    config = _config(arguments)
    visitors = {*arguments.visitor, *(read_lines(arguments.file, "--file") if arguments.file else [])}
    if not visitors:
        raise UserError("Nobody to forget. Give --visitor ID, or --file with one id a line.")
    spark = _spark(config)
    from ctq_spark import pipeline

    erased = pipeline.forget(spark, config, visitors)
    for table, rows in erased.items():
        console.print(f"{table}: {rows:,} rows erased")
    if not any(erased.values()):
        note("No table held these ids. They are those of page_views.visitor; see ctq_spark.visitor_id for hashed ones.")
    console.print(f"Later ingests will leave out {'this visitor' if len(visitors) == 1 else 'these visitors'}.")


def _export(arguments: Arguments) -> None:
    config = _config(arguments)
    spark = _spark(config, arguments.to)
    from ctq_spark import pipeline

    console.print(f"JSON lines: {pipeline.export(spark, config, arguments.to)}")
