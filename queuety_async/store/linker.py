"""Link the Lua files into the one script that runs every batch.

Each file is a module that `use(name)` runs on first use in a call, so a call pays only for what it
needs. Redis keeps nothing between calls, so what Python knows is written into the text:

    keys.x, NAMES.x, LIMITS.x   a fixed key, the start of a key's name, or a limit
    wire.Struct{ a = 1 }        the array that this Python struct decodes
    wire.Struct[t]              `t.a, t.b, ...` for each of its fields, in their order
    local t = wire.Struct.unpack(packed, { z = 1 })   those values by name, beside others
"""

import bisect
import hashlib
import importlib
import itertools
import json
import pkgutil
import re
from functools import cache
from graphlib import TopologicalSorter
from pathlib import Path
from typing import Any, NamedTuple, get_args

import msgspec

from queuety_async.model import limits, notes
from queuety_async.store.keys import FIXED, NAMES
from queuety_async.store.run_fields import FIELDS

FOLDER = Path(__file__).with_name("lua")
_CONSTANTS = {
    **{f"keys.{name}": f"KEYS[{place}]" for place, name in enumerate(FIXED, 1)},
    **{f"NAMES.{name}": json.dumps(start) for name, start in NAMES.items()},
    **{f"LIMITS.{name.lower()}": str(n) for name, n in vars(limits).items() if name.isupper()},
}
_COMMENT = re.compile(r"\n *--.*")
_USE = re.compile(r'use\("(\w+)"\)')
_PRELUDE = """local redis, cmsgpack, string, next, type = redis, cmsgpack, string, next, type
local used, run_module = {}, nil
local function use(name)
  local module = used[name]
  if not module then
    module = run_module(name)
    used[name] = module
  end
  return module
end
run_module = function(module_name)
local name_length = #module_name
"""


class Script(NamedTuple):
    source: str
    sha: str


def read_modules(folder: Path) -> dict[str, str]:
    """By name, which is the file's whatever its folder. Lines of comment are left empty."""
    modules: dict[str, str] = {}
    for path in sorted(folder.glob("*/**/*.lua")):
        if path.stem in modules:
            raise ValueError(f"two Lua files are named {path.name}")
        modules[path.stem] = _COMMENT.sub("\n", "\n" + path.read_text("utf-8"))[1:]
    return modules


def _clear() -> str:
    lines = ["return function(run, moment)", "local more = run.more", "if next(more) == nil then"]
    for moment in dict.fromkeys(itertools.chain(*FIELDS.values())):
        names = [name for name, moments in FIELDS.items() if moment in moments]
        lines.append(f'elseif moment == "{moment}" then')
        lines += (f"if more.{name} ~= nil then more.{name} = nil end" for name in names)
    return "\n".join([*lines, 'else error("no such moment") end end\n'])


@cache
def _structs() -> dict[str, Any]:
    package = importlib.import_module(f"{__package__}.operations")
    names = (each.name for each in pkgutil.iter_modules(package.__path__, f"{package.__name__}."))
    members = (vars(module).items() for module in (notes, *map(importlib.import_module, names)))
    return {
        n: each for n, each in itertools.chain(*members) if isinstance(each, msgspec.StructMeta)
    }


def _array(found: re.Match[str]) -> str:
    """It takes up as many lines as it did. Only the last fields can be left out."""
    struct, parts = _structs()[found[1]], re.split(r"(?:^|,)\s*(\w+) = ", found[2].rstrip(", \n"))
    given = dict(zip(parts[1::2], parts[2::2], strict=True))
    fields = msgspec.structs.fields(struct)
    names = [each.name for each in fields[: max(len(given), sum(f.required for f in fields))]]
    if given.keys() != set(names):
        raise KeyError(f"wire.{found[1]} needs {names}, and has {list(given)}")
    for each in fields[: len(names)][:-1]:
        # With a third member, the type has something that Lua can give in place of nil.
        if get_args(each.type)[1:] == (type(None),):
            raise KeyError(f"{found[1]}.{each.name} may be nil, which ends an array: put it last")
    tag = [json.dumps(tag)] if (tag := struct.__struct_config__.tag) else []
    array = "{" + ", ".join(tag + [given[name] for name in names]) + "}"
    return array[:-1] + "\n" * (found[0].count("\n") - array.count("\n")) + "}"


def _unpacking(found: re.Match[str]) -> str:
    names = _structs()[found[2]].__struct_fields__
    table = "{" + "".join(f"{name} = {name}, " for name in names) + found[4] + "}"
    return f"local {', '.join(names)} = cmsgpack.unpack({found[3]}) local {found[1]} = {table}"


def _expand(name: str, source: str) -> str:
    try:
        return _expanded(source)
    except KeyError as unknown:
        raise ValueError(f"{name}.lua cannot be linked: {unknown}") from None


def _expanded(source: str) -> str:
    """A pattern that starts with a word boundary would make this several times slower."""
    if unlisted := set(re.findall(r"more\.(\w+)", source)) - FIELDS.keys():
        raise KeyError(f"run_fields.py does not list more.{min(unlisted)}")
    source = re.sub(r"wire\.(\w+)\{((?:[^{}]|\{(?:[^{}]|\{\})*\})*)\}", _array, source)
    source = re.sub(r"local (\w+) = wire\.(\w+)\.unpack\((.+?), \{([^{}]*)\}\)", _unpacking, source)
    source = re.sub(
        r"wire\.(\w+)\[(\w+)\]",
        lambda it: ", ".join(f"{it[2]}.{each}" for each in _structs()[it[1]].__struct_fields__),
        source,
    )
    return re.sub(r"(?:keys|NAMES|LIMITS)\.\w+", lambda found: _CONSTANTS[found[0]], source)


def link(modules: dict[str, str], main: str) -> str:
    """Each module follows a line that names it. Branching on the length makes the search short."""
    modules = modules | {"clear": _clear()}
    uses = {name: _USE.findall(text) for name, text in modules.items()}
    if unknown := set(TopologicalSorter(uses).static_order()) - modules.keys():
        raise ValueError(f"there is no Lua file named {min(unknown)}.lua")
    parts = [_PRELUDE]
    for length, alike in itertools.groupby(sorted(modules, key=len), len):
        parts.append(f"if name_length == {length} then\n")
        parts += (
            f'if module_name == "{n}" then --@{n}\n{_expand(n, modules[n])}end\n' for n in alike
        )
        parts.append("end\n")
    parts.append('error(module_name .. ".lua is not there, or returns nothing", 0)\n')
    return "".join([*parts, "end --@main\n", _expand("main", main)])


@cache
def _sources() -> tuple[dict[str, str], str]:
    return read_modules(FOLDER), (FOLDER / "main.lua").read_text("utf-8")


@cache
def _body() -> str:
    return link(*_sources())


@cache
def reach(operation: str) -> int:
    """How many of the fixed keys, from the first on, an operation must declare."""
    modules, main = _sources()
    texts, seen = [main], set[str]()
    for text in texts:
        used = {operation, *_USE.findall(text)} - seen
        seen |= used
        texts += (modules.get(name, "") for name in used)
    return 1 + max(map(FIXED.index, ["absent", *re.findall(r"keys\.(\w+)", "".join(texts))]))


@cache
def script(flag: str) -> Script:
    """A server that is full or refuses writes goes by the flag in deciding whether to run it."""
    source = f"#!lua flags={flag}\n{_body()}"
    return Script(source, hashlib.sha1(source.encode(), usedforsecurity=False).hexdigest())


def located(error: str) -> str:
    """Redis's message, with the file and line in place of the line of the linked script."""
    starts = [(n, line) for n, line in enumerate(_body().split("\n"), 2) if "--@" in line]

    def place(found: re.Match[str]) -> str:
        first, line = starts[max(0, bisect.bisect(starts, (int(found[1]), "")) - 1)]
        return f"{line.rpartition('--@')[2]}.lua:{int(found[1]) - first}"

    return re.sub(r"@?user_script:(\d+)", place, error)
