"""Commands and servers of the tests' own, on the loopback address."""

import os
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import psutil
from deltalake import DeltaTable

from ctq_spark import Recommender

LOOPBACK = "127.0.0.1"
PATIENCE = 900


class Logs(NamedTuple):
    folder: Path
    views: int


def run(*command, expect=0, **variables):
    """What the command printed, once it has ended with the expected exit code."""
    with started(*command, stdout=subprocess.PIPE, **variables) as process:
        printed, _ = process.communicate(timeout=PATIENCE)
    assert process.returncode == expect, printed[-6000:]
    return printed


@contextmanager
def started(*command, stdout, **variables):
    """A process that ends with the block, with all that it started."""
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    arguments = [str(argument) for argument in command]
    with psutil.Popen(arguments, env=environment, stdout=stdout, stderr=subprocess.STDOUT, text=True) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                for member in [process, *process.children(recursive=True)]:
                    with suppress(psutil.NoSuchProcess):
                        member.kill()


@contextmanager
def server(name, *command, port=None, **variables):
    """A started process that listens on the port. Its output goes to NAME.log in the current folder."""
    log = Path(f"{name}.log")
    with log.open("w") as output, started(*command, stdout=output, **variables) as process:
        wait_for(lambda: port is None or process.poll() is not None or _listening(port))
        assert process.poll() is None, log.read_text()[-4000:]
        yield process


def _listening(port):
    with socket.socket() as probe:
        return probe.connect_ex((LOOPBACK, port)) == 0


def free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server((LOOPBACK, 0))).getsockname()[1] for _ in range(count)]


def wait_for(condition):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.2)
    return result


def read(table):
    return DeltaTable(table).to_pyarrow_dataset().to_table().to_pandas()


def check_output(where, views):
    """Every view is stored once, every visitor has a full list, and Recommender gives the same one."""
    page_views, lists = (read(f"{where}/{name}") for name in ("page_views", "recommendations"))
    assert len(page_views) == views
    assert lists.groupby("visitor").size().to_dict() == dict.fromkeys(page_views["visitor"], 20)
    visitor = lists["visitor"][0]
    served = [item.page for item in Recommender.load(where).recommend(visitor=visitor)]
    assert served == lists[lists["visitor"] == visitor].sort_values("rank")["page"].tolist()


FIRST_NIGHT = ["--set", "train.update=true", "--date", "2024-03-03"]
SECOND_NIGHT = FIRST_NIGHT[:2]


def check_update(where, views):
    """The same, after the first night and the second, which was an update."""
    check_output(where, views)
    assert Recommender.load(where).run.counts["days_updated"] == 1
