"""A real S3 server on loopback: rclone's, which keeps its buckets in a folder."""

import contextlib
import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest
from obstore.store import S3Store

from tests.support.servers import free_port, wait_until

BUCKET, KEY, SECRET = "runs", "test-key", "test-secret"
_RCLONE = shutil.which("rclone", path=Path(__file__).parents[2] / ".tools/s3/bin") or "rclone"


def need_s3():
    """For a test."""
    asked = shutil.which(_RCLONE) and subprocess.getoutput(f"'{_RCLONE}' serve s3 --help")
    if "auth-key" not in (asked or ""):
        give_up = pytest.fail if os.environ.get("QUEUETY_REQUIRE_S3") else pytest.skip
        give_up("no rclone 1.65 or later on PATH")


def s3_store(port, bucket=BUCKET, secret=SECRET):
    return S3Store(
        bucket,
        prefix="archive",
        endpoint=f"http://127.0.0.1:{port}",
        region="us-east-1",
        access_key_id=KEY,
        secret_access_key=secret,
        client_options={"allow_http": True},
        retry_config={"max_retries": 0},
    )


class S3Server:
    """It can be killed and started again. `url` needs the `variables` in the environment."""

    url = f"s3://{BUCKET}/archive"

    def __init__(self):
        self.port = free_port()
        self._temporary = tempfile.TemporaryDirectory(prefix="queuety-s3-")
        self.folder = Path(self._temporary.name, BUCKET)
        self.folder.mkdir()
        self.variables = {
            "AWS_ENDPOINT": f"http://127.0.0.1:{self.port}",
            "AWS_ALLOW_HTTP": "true",
            "AWS_REGION": "us-east-1",
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
        }

    def store(self, **options):
        return s3_store(self.port, **options)

    def objects(self):
        """As the server lists them, without the archives' markers."""
        paths = (each["path"] for page in self.store().list() for each in page)
        return [path for path in paths if not path.endswith("queuety-archive")]

    def _listens(self):
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
            return True

    def start(self):
        options = [f"--addr=127.0.0.1:{self.port}", f"--auth-key={KEY},{SECRET}"]
        self.process = subprocess.Popen(
            [_RCLONE, "serve", "s3", self._temporary.name, *options, f"--config={os.devnull}"],
            stderr=subprocess.DEVNULL,
        )
        wait_until(self._listens)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()
        self._temporary.cleanup()
