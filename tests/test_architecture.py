"""The packages' order, as `docs/architecture.md` gives it, holds for every import."""

import ast
import graphlib
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def imports(root):
    """The modules that each one imports: at its top, in a function, or only for type checking."""
    paths = {
        ".".join(p.relative_to(root).with_suffix("").parts): p for p in root.glob("jaxcpd/**/*.py")
    }
    graph = {}
    for name, path in paths.items():
        graph[name] = set()
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                graph[name] |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                assert not node.level, f"{name} has a relative import"
                for whole in (f"{node.module}.{alias.name}" for alias in node.names):
                    graph[name].add(whole if whole in paths else node.module)
        graph[name] = {f"{m}.__init__" if m not in paths else m for m in graph[name]} & paths.keys()
    return graph


def faults(root):
    table = (ROOT / "docs/architecture.md").read_text(encoding="utf-8").split("\n## ")[1]
    order = [*re.findall(r"^\| `(\w+)", table, re.MULTILINE), "__main__"]
    order.insert(order.index("cli"), "__init__")
    graph = imports(root)
    found = [
        f"{name} imports {other}"
        for name, others in graph.items()
        for other in others
        if order.index(other.split(".")[1]) > order.index(name.split(".")[1])
    ]
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        found.append(f"circle: {error.args[1]}")
    return found


def test_no_import_goes_upward_or_closes_a_circle():
    assert faults(ROOT) == []


@pytest.mark.parametrize(
    ("code", "fault"),
    [
        ("def f():\n    from jaxcpd.api import fit", "jaxcpd.data.a imports jaxcpd.api.fit"),
        ("import jaxcpd", "jaxcpd.data.a imports jaxcpd.__init__"),
        ("if TYPE_CHECKING:\n    from jaxcpd.data.b import B", "circle"),
    ],
)
def test_such_imports_are_found(code, fault, tmp_path):
    files = {"__init__": "", "api/fit": "", "data/a": code, "data/b": "import jaxcpd.data.a"}
    for name, text in files.items():
        (path := tmp_path / f"jaxcpd/{name}.py").parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    assert [found[: len(fault)] for found in faults(tmp_path)] == [fault]


def test_only_distributed_knows_of_processes():
    graph = imports(ROOT)
    users = {name for name, others in graph.items() if any(".distributed." in m for m in others)}
    assert {n for n in users if ".distributed." not in n} == {
        "jaxcpd.api.fit",
        "jaxcpd.studies.base",
    }
    for path in ROOT.glob("jaxcpd/**/*.py"):
        asks = re.search(r"process_(index|count)|multi_process", path.read_text(encoding="utf-8"))
        assert not asks or path.parent.name == "distributed", path
