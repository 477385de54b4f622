import ast
from collections import defaultdict
from graphlib import TopologicalSorter

from support import ROOT

MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in (ROOT / "freshper").rglob("*.py")
}


def imports_of(path):
    """Those inside functions count too."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom) and node.module in MODULES:
            for alias in node.names:
                submodule = f"{node.module}.{alias.name}"
                yield submodule if submodule in MODULES else node.module


IMPORTS = {module: set(imports_of(path)) for module, path in MODULES.items()}


def test_imports_between_the_packages_folders_point_one_way():
    imports = defaultdict(set)
    for module, imported in IMPORTS.items():
        if module != "freshper":
            folder = module.split(".")[1]
            imports[folder] |= {name.split(".")[1] for name in imported} - {folder}
    order = list(TopologicalSorter(imports).static_order())  # which refuses a cycle
    assert order.index("methods") < order.index("config") < order.index("envs") < order.index("training")
    assert order.index("results") < order.index("analysis") < order.index("report")


def test_no_modules_import_each_other_in_a_circle():
    order = list(TopologicalSorter(IMPORTS).static_order())
    assert order.index("freshper.training.trainer") < order.index("freshper.training.loop")
