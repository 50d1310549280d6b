import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from ctq_spark import BusyError
from ctq_spark.store.state import LEASE_SECONDS, State


def test_the_key_is_made_once_and_only_its_owner_reads_it(tmp_path, monkeypatch):
    monkeypatch.delenv("CTQ_KEY", raising=False)
    key = State(str(tmp_path)).key(create=True)
    assert len(key) == 64
    assert State(str(tmp_path)).key(create=True) == key
    assert (tmp_path / "_ctq" / "key").stat().st_mode & 0o077 == 0


def test_the_users_key_is_not_written_down(tmp_path, monkeypatch):
    monkeypatch.setenv("CTQ_KEY", "mine")
    assert State(str(tmp_path)).key(create=True) == b"mine"
    assert not list(tmp_path.iterdir())


def test_runs_that_start_together_never_overlap(tmp_path):
    inside, crowds = [], []

    def work(_):
        try:
            with State(str(tmp_path)).lease():
                inside.append(1)
                time.sleep(0.05)
                crowds.append(len(inside))
                inside.pop()
        except BusyError:
            pass

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    assert set(crowds) == {1}


def test_a_killed_runs_lease_is_free_at_once(tmp_path):
    code = "import sys, ctq_spark.store.state as s\nwith s.State(sys.argv[1]).lease(): input('held\\n')"
    with subprocess.Popen(
        [sys.executable, "-c", code, tmp_path], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as holder:
        holder.stdout.readline()
        with pytest.raises(BusyError, match=f"process {holder.pid}"), State(str(tmp_path)).lease():
            pass
        holder.kill()
    with State(str(tmp_path)).lease():
        assert len(list(tmp_path.glob("_ctq/leases/*"))) == 1


def test_a_stalled_run_stops_once_another_has_taken_over(tmp_path):
    stalled = State(str(tmp_path))
    with stalled.lease():
        [name] = [f"leases/{Path(file).stem}" for file in (tmp_path / "_ctq" / "leases").iterdir()]
        stalled.write(name, stalled.read(name) | {"host": "elsewhere", "renewed": time.time() - LEASE_SECONDS - 1})
        with State(str(tmp_path)).lease(), pytest.raises(BusyError, match="took over"):
            stalled.check_lease()
