import ast
import inspect
import re
import subprocess
import sys

import pytest

import ark_tasks
from tests.support import ROOT

PACKAGE = ROOT / "ark_tasks"
LAYERS = [
    {"errors", "models", "_version"},
    {"_io"},
    {"_api"},
    {"_tasks"},
    {"_events"},
    {"_sessions"},
    {"_tools"},
    {"_turns"},
    {"_sync", "_async", "_sync_session", "_async_session", "_sync_iterators", "_async_iterators"},
    {"__init__"},
    {"background", "testing"},
    {"cli"},
    {"__main__"},
]
RANK = {name: rank for rank, layer in enumerate(LAYERS) for name in layer}
CORE = {"errors", "models", "_api", "_tasks", "_events", "_sessions", "_tools", "_turns"}
MODULES = {
    path.relative_to(PACKAGE).with_suffix("").parts: ast.parse(path.read_text("utf-8"))
    for path in PACKAGE.rglob("*.py")
}


def imports(parts):
    """The top-level name of each import: ours without the package's name, others as they are."""
    for node in ast.walk(MODULES[parts]):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            target = [*parts[: -node.level or 0], *filter(None, (node.module or "").split("."))]
            yield target[0] if target and target != ["ark_tasks"] else "__init__"


def test_imports_point_one_way():
    for parts in MODULES:
        for name in set(imports(parts)) & RANK.keys():
            assert RANK[name] <= RANK[parts[0]], f"{parts} imports {name}"
            if RANK[parts[0]] > RANK["__init__"]:
                assert RANK[name] >= RANK["__init__"], f"{parts} reaches past the public API"


def test_the_core_touches_no_loop_thread_or_clock_and_has_no_async_generator():
    for parts, tree in MODULES.items():
        if parts[0] in CORE:
            assert not {"asyncio", "threading", "time", "random"} & set(imports(parts)), parts
            for function in ast.walk(tree):
                if isinstance(function, ast.AsyncFunctionDef):
                    assert not any(isinstance(n, ast.Yield) for n in ast.walk(function)), parts


@pytest.mark.parametrize("client", ["ArkTasks", "AsyncArkTasks"])
def test_start_up_loads_no_feature_that_is_not_used(client):
    script = (
        f"import sys, ark_tasks; ark_tasks.{client}(api_key='k', base_url='http://127.0.0.1')"
        ".session('s'); print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    features = ("_events", "_turns", "_sessions", "_tools", "_tasks.outputs", "models.events")
    assert not {f"ark_tasks.{name}" for name in features} & set(loaded)


def described(cls):
    def plain(text):
        return re.sub(r"Async|async |_async|_sync", "", str(text))

    members = {
        name: member for name, member in vars(cls).items() if name[0] != "_" or name == "__init__"
    }
    members.pop("aclose", None)
    return {
        name: (plain(inspect.signature(getattr(member, "fget", member))), plain(member.__doc__))
        for name, member in members.items()
    }


@pytest.mark.parametrize("name", ["ArkTasks", "Session", "Listing", "EventStream", "TurnStream"])
def test_the_clients_have_the_same_signatures_and_docstrings(name):
    assert described(getattr(ark_tasks, name)) == described(getattr(ark_tasks, f"Async{name}"))


@pytest.mark.parametrize("package", ["ark_tasks", "ark_tasks.testing", "ark_tasks.background"])
def test_every_public_name_has_a_docstring_and_is_in_the_manual(package):
    module = __import__(package, fromlist=["_"])
    manual = "".join(path.read_text("utf-8") for path in (ROOT / "docs").glob("*.md"))
    for name in module.__all__:
        assert re.search(rf"\b{name}\b", manual), f"the manual does not mention {name}"
        if inspect.isclass(cls := getattr(module, name)):
            assert cls.__doc__, name
            for member_name, member in vars(cls).items():
                if member_name[0] != "_" and (
                    inspect.isfunction(member) or isinstance(member, property)
                ):
                    assert inspect.getdoc(getattr(cls, member_name)), f"{name}.{member_name}"
