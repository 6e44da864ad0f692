"""What the worker command loads in a chaos run."""

import json
import os

from tests.chaos.load import Load
from tests.chaos.sabotage import sabotage

if broken := os.environ.get("CHAOS_SABOTAGE"):
    sabotage(broken)

app = Load(*json.loads(os.environ["CHAOS_LOAD"])).app
