"""Assemble the Lua files into the one script that runs every batch.

Each file is a module that `use(name)` runs on first use in a call. A call so pays only for the
modules that it needs, and each file keeps its own scope.
"""

import hashlib
import json
from functools import cache
from importlib.resources import files
from typing import NamedTuple

from queuety_async.model import limits
from queuety_async.store.keys import FIXED, NAMES


class Script(NamedTuple):
    source: str
    sha: str


def _table(values: dict[str, str]) -> str:
    return "{ " + ", ".join(f"{name} = {value}" for name, value in values.items()) + " }"


def _prelude() -> str:
    stated = {
        "mailbox_depth": str(limits.MAILBOX_DEPTH),
        "crashes_until_suspect": str(limits.CRASHES_UNTIL_SUSPECT),
    }
    return f"""
local keys = {_table({name: f"KEYS[{place}]" for place, name in enumerate(FIXED, 1)})}
local NAMES = {_table({name: json.dumps(start) for name, start in NAMES.items()})}
local LIMITS = {_table(stated)}
local modules, run_module = {{}}, nil
local function use(name)
  local module = modules[name]
  if not module then
    module = run_module(name)
    modules[name] = module
  end
  return module
end
"""


@cache
def _body() -> str:
    folder = files(__package__) / "lua"
    sources = sorted(
        (path.name.removesuffix(".lua"), path.read_text("utf-8"))
        for part in ("lib", "ops")
        for path in (folder / part).iterdir()
        if path.name.endswith(".lua")
    )
    branches = "".join(f'if module_name == "{name}" then\n{text}end\n' for name, text in sources)
    main = (folder / "main.lua").read_text("utf-8")
    return f"{_prelude()}run_module = function(module_name)\n{branches}end\n{main}"


@cache
def script(adds_work: bool) -> Script:
    """A full server refuses the variant for new work, and runs the other so that it can drain."""
    source = ("#!lua\n" if adds_work else "#!lua flags=allow-oom\n") + _body()
    return Script(source, hashlib.sha1(source.encode(), usedforsecurity=False).hexdigest())
