"""Write queuety_async/sync.pyi, the types of `.sync`, from the signatures of the async calls."""

import ast
import inspect
import re
import subprocess
import sys
from pathlib import Path

import queuety_async
from queuety_async.testing import Harness

STUB = Path(queuety_async.__file__).with_name("sync.pyi")
PUBLIC = ("Queuety", "MachineBuilder", "WorkflowBuilder", "Run", "Job", "JobHandle", "Worker")
CLASSES = {name: getattr(queuety_async, name) for name in PUBLIC} | {"Harness": Harness}
GENERIC = {"Job": "(Generic[Parameters, Result])", "JobHandle": "(Generic[Result])"}
# Calls that do no I/O, but lead to some. Those that declare and build are left to the originals.
LEADING = ("get_run", "get_job", "job_named", "worker", "with_options", "health")
# What the signatures do not show.
MORE = {
    "Queuety": ["def close(self) -> None: ..."],
    "MachineBuilder": ["name: str"],
    "WorkflowBuilder": ["name: str"],
    "Run": ["id: str", "kind: RunKind | None"],
    "Job": ["name: str", "queue: str"],
    "JobHandle": ["id: str"],
    "Worker": ["def __enter__(self) -> Self: ...", "def __exit__(self, *_: object) -> None: ..."],
    "Harness": ["app: Queuety", "@property\n    def now(self) -> datetime: ..."],
}
HEAD = """# Written by `make stubs`. Do not edit.
from collections.abc import Generator
from datetime import datetime
from typing import Generic, ParamSpec, Self, TypeVar
from queuety_async.app import Queuety
from queuety_async.model.enums import RunKind
{imports}

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")
"""


def origins(tree, module):
    """The statement that imports each name which the module has."""
    found = {name: f"from {module.__name__} import {name}" for name in vars(module)}
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom | ast.Import):
            start = f"from {node.module} import" if isinstance(node, ast.ImportFrom) else "import"
            for alias in node.names:
                found[alias.asname or alias.name] = f"{start} {ast.unparse(alias)}"
    return {name: line for name, line in found.items() if name not in ("Parameters", "Result")}


def is_offered(node):
    if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) or node.name.startswith("_"):
        return False
    streams = ast.unparse(node.returns).startswith("Async")
    return isinstance(node, ast.AsyncFunctionDef) or streams or node.name in LEADING


def blocking(node):
    returns = re.sub(r"Async(Generator|Iterator)", "Generator", ast.unparse(node.returns))
    returns = re.sub(rf"\b({'|'.join(CLASSES)})\b", r"Blocking\1", returns)
    hidden = ast.Constant(...)
    node.args.defaults = [hidden for _ in node.args.defaults]
    node.args.kw_defaults = [default and hidden for default in node.args.kw_defaults]
    decorators = "".join(f"@{ast.unparse(each)}\n    " for each in node.decorator_list)
    return f"{decorators}def {node.name}({ast.unparse(node.args)}) -> {returns}: ..."


def members(original, imports):
    found = {}
    for base in reversed(original.__mro__):
        if not base.__module__.startswith("queuety_async"):
            continue
        module = inspect.getmodule(base)
        tree = ast.parse(inspect.getsource(module))
        (declared,) = (n for n in tree.body if getattr(n, "name", "") == base.__name__)
        known, own = origins(tree, module), {}
        for node in filter(is_offered, declared.body):
            variants = own.setdefault(node.name, [])
            # The body that follows overloads is not one of them.
            if node.decorator_list or not variants:
                variants.append(blocking(node))
                names = re.findall(r"\w+", variants[-1])
                imports.update(known[name] for name in names if name in known)
        found |= own
    return [line for name in sorted(found) for line in found[name]]


def render():
    """Ruff drops the imports that are not needed."""
    imports, parts = set(), []
    for name, original in CLASSES.items():
        lines = "\n    ".join([*MORE[name], *members(original, imports)])
        parts.append(f"class Blocking{name}{GENERIC.get(name, '')}:\n    {lines}\n")
    text = "\n".join([HEAD.format(imports="\n".join(sorted(imports))), *parts])
    for step in (["check", "--fix-only", "--quiet"], ["format"]):
        command = [sys.executable, "-m", "ruff", *step, "--stdin-filename", str(STUB)]
        text = subprocess.run(command, input=text, text=True, stdout=subprocess.PIPE).stdout
    return text


if __name__ == "__main__":
    STUB.write_text(render())
