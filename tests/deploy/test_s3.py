import json
import shutil
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from pyarrow import fs

from ctq_spark.local.java import cache_folder
from tests.deploy.processes import FIRST_NIGHT, LOOPBACK, SECOND_NIGHT, check_update, free_ports, run, server, wait_for

pytestmark = pytest.mark.slow


def seaweedfs():
    """The S3 server's program: on PATH, or else from conda-forge."""
    folder = cache_folder() / "test-environments/seaweedfs"
    if not (weed := shutil.which("weed") or shutil.which(folder / "bin/weed")):
        assert shutil.which("micromamba"), "This test needs SeaweedFS's weed on PATH, or micromamba to install it."
        run("micromamba", "create", "--yes", "--prefix", folder, "--channel", "conda-forge", "seaweedfs")
    return weed or folder / "bin/weed"


@pytest.fixture
def bucket(monkeypatch):
    listeners = [f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
    ports = dict(zip(listeners, free_ports(len(listeners)), strict=True))
    endpoint = f"http://{LOOPBACK}:{ports['s3.port']}"
    for name, value in {"ENDPOINT_URL": endpoint, "ACCESS_KEY_ID": "dummy", "SECRET_ACCESS_KEY": "dummy"}.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    monkeypatch.setenv("AWS_REGION", "us-east-1")
    monkeypatch.setenv("AWS_ALLOW_HTTP", "true")
    user = {"name": "test", "credentials": [{"accessKey": "dummy", "secretKey": "dummy"}], "actions": ["Admin"]}
    Path("users.json").write_text(json.dumps({"identities": [user]}))
    Path("store").mkdir()
    options = [f"-ip={LOOPBACK}", f"-ip.bind={LOOPBACK}", "-dir=store", "-s3", "-s3.config=users.json"]
    options += ["-master.telemetry=false", "-s3.port.iceberg=0", "-master.volumeSizeLimitMB=64", "-volume.max=50"]
    options += [f"-{name}={port}" for name, port in ports.items()]
    with server("seaweedfs", seaweedfs(), "server", *options, port=ports["s3.port"]):
        files = fs.S3FileSystem(endpoint_override=endpoint, region="us-east-1", allow_bucket_creation=True)

        def ready():
            with suppress(OSError):
                files.create_dir("shop/logs")
                return True

        wait_for(ready)
        yield files


def test_logs_are_read_from_s3_and_tables_written_to_it(bucket, logs):
    fs.copy_files(str(logs.folder), "shop/logs", destination_filesystem=bucket)
    for night in (FIRST_NIGHT, SECOND_NIGHT):
        run(sys.executable, "-m", "ctq_spark", "run", "--input", "s3://shop/logs", "--output", "s3://shop/lake", *night)
    check_update("s3://shop/lake", logs.views)
    assert bucket.get_file_info("shop/lake/report.html").size > 10_000
