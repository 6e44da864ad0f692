"""Write the fixtures for the present format: `python -m tests.stored_format`.

The files of a format that has been released are never written again.
"""

import asyncio
from unittest.mock import patch

from queuety_async.store.keys import FORMAT
from tests.stored_format.writing import FOLDER, write, write_archived

# Otherwise the file would name this machine and its paths.
with (
    patch("socket.gethostname", return_value="host"),
    patch("traceback.TracebackException.format", return_value=["Traceback"]),
):
    asyncio.run(write(FOLDER / f"format-{FORMAT}.jsonl"))
    asyncio.run(write_archived(FOLDER / f"format-{FORMAT}-archived.jsonl"))
