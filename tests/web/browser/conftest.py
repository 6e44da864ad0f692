"""These tests go through nginx, under another prefix. With $QUEUETY_TEST_NO_PROXY they do not."""

import contextlib
import os
import subprocess

import pytest
from playwright.async_api import expect

from tests.support.servers import free_port
from tests.support.waiting import eventually
from tests.web.conftest import program
from tests.web.hosts import served

expect.set_options(timeout=20_000)

# As it is usually set up, with buffering on and the upstream's own Host.
NGINX = """
daemon off; master_process off; pid nginx.pid; error_log error.log;
events {}
http {
    access_log off;
    client_body_temp_path .; proxy_temp_path .;
    fastcgi_temp_path .; scgi_temp_path .; uwsgi_temp_path .;
    server {
        listen 127.0.0.1:%d;
        location /internal/tools/q/ { proxy_pass %s; }
    }
}
"""


@contextlib.asynccontextmanager
async def nginx(upstream, folder):
    port = free_port()
    (folder / "nginx.conf").write_text(NGINX % (port, upstream))
    command = [program("nginx"), "-p", folder, "-c", "nginx.conf", "-e", "error.log"]
    with subprocess.Popen(command) as process:
        try:
            # It writes this once it listens.
            await eventually((folder / "nginx.pid").exists)
            yield f"http://127.0.0.1:{port}/internal/tools/q/"
        finally:
            process.kill()


@pytest.fixture
def serve(tmp_path):
    """Yields the address of the overview."""

    @contextlib.asynccontextmanager
    async def serving(app, **options):
        async with served("asgi", app, **options) as client:
            if os.environ.get("QUEUETY_TEST_NO_PROXY"):
                yield str(client.base_url)
            else:
                async with nginx(client.base_url, tmp_path) as address:
                    yield address

    return serving


@pytest.fixture
async def root(serve, app):
    async with serve(app) as address:
        yield address
