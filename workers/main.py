"""The entry module of the deployments in this folder: `queuety worker main:app`.

Replace the job with imports of your own jobs, machines and workflows.
"""

import os
import socket

from queuety_async import Queuety

# Without a URL, each container or host would get an embedded server of its own.
if not os.environ.get("QUEUETY_REDIS_URL"):
    raise SystemExit("Set QUEUETY_REDIS_URL, as in redis://:password@host:6379/0")

app = Queuety(namespace=os.environ.get("QUEUETY_NAMESPACE", "queuety"))


@app.job
async def ping() -> str:
    """Try a deployment: `queuety jobs enqueue ping --wait --app main:app`."""
    return f"pong from {socket.gethostname()}"
