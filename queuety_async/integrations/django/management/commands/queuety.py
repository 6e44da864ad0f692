"""`manage.py queuety`: the `queuety` command, on the project's app."""

import argparse
import os
import sys
from pathlib import Path
from typing import Any

from django.core.management.base import BaseCommand, CommandParser

from queuety_async.cli.main import main


class Command(BaseCommand):
    help = "Run a worker, as `queuety worker`, or any other `queuety` command."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("words", nargs=argparse.REMAINDER, metavar="COMMAND ...")

    def handle(self, *_: Any, words: list[str], **options: Any) -> None:
        # A worker's processes start afresh, and must find the project as manage.py did.
        own = (each for each in sys.path if not Path(each).is_relative_to(sys.base_prefix))
        os.environ["PYTHONPATH"] = os.pathsep.join(
            each for each in own if not Path(each).is_relative_to(sys.prefix)
        )
        os.environ["QUEUETY_APP"] = "queuety_async.integrations.django.loaded:app"
        try:
            main(words, prog_name="manage.py queuety")
        except SystemExit as ended:
            if ended.code:
                raise
