"""The package's imports, lazy and typing ones too, lead only downwards."""

import ast
import graphlib

from tests.support.command import ROOT

PACKAGE = ROOT / "poolcli"
LAYERS = (
    *("errors", "version", "resources", "core", "tensors", "dialects", "request", "pool", "reference", "opencl"),
    *("compute", "judging", "explaining", "casefiles", "generation", "subjects", "fuzzing", "findings"),
    *("translation", "models", "api", "testing", "__init__", "cli", "__main__"),
)
# Folders that may see less than all that lies below them.
SEES_ONLY = {
    "dialects": {"core"},
    "reference": {"core"},
    "opencl": {"core", "tensors"},
    "judging": {"core", "tensors", "reference", "compute"},
}
SEEN_BY_ALL = {"errors", "version", "resources"}
CONFINED = {"pyopencl": "opencl", "click": "cli", "rich": "cli"}


def module_name(path):
    return ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")


MODULES = {module_name(path): path for path in PACKAGE.rglob("*.py")}


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            inner = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (name if name in MODULES else node.module for name in inner)


def layer(module):
    return (module + ".__init__").split(".")[1]


GRAPH = {name: set(imports(path)) for name, path in MODULES.items()}


def test_no_import_circle():
    assert set(graphlib.TopologicalSorter(GRAPH).static_order()) >= set(MODULES)


def test_imports_lead_only_downwards():
    def allowed(importer):
        below = SEES_ONLY.get(importer, LAYERS[: LAYERS.index(importer)])
        return {importer, *below, *SEEN_BY_ALL}

    edges = [(name, target) for name, targets in GRAPH.items() for target in targets if target in MODULES]
    assert len(edges) > 200
    assert [(name, target) for name, target in edges if layer(target) not in allowed(layer(name))] == []


def test_each_large_dependency_stays_in_its_folder():
    users = {(target.split(".")[0], layer(name)) for name, targets in GRAPH.items() for target in targets}
    assert {pair for pair in users if pair[0] in CONFINED} == set(CONFINED.items())


def test_the_root_holds_at_most_nine_files():
    assert len([path for path in PACKAGE.iterdir() if path.is_file()]) <= 9
