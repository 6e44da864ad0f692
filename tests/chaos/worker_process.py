"""What the worker command loads in a chaos run."""

import json
import os

from tests.chaos.load import Load
from tests.chaos.sabotage import sabotage
from tests.chaos.traps import set_traps

if broken := os.environ.get("CHAOS_SABOTAGE"):
    sabotage(broken)

load = Load(*json.loads(os.environ["CHAOS_LOAD"]))
load.errands.schedule()
set_traps(load.notes)
app = load.app
