import ast
from collections import Counter, defaultdict
from graphlib import TopologicalSorter

from support import ROOT

PACKAGE = ROOT / "freshper"
NODES = [
    (path.relative_to(PACKAGE).parts[0].removesuffix(".py"), node)
    for path in PACKAGE.rglob("*.py")
    for node in ast.walk(ast.parse(path.read_text()))
]


def test_imports_between_the_packages_folders_point_one_way():
    imports = defaultdict(set)
    for folder, node in NODES:
        if isinstance(node, ast.ImportFrom) and node.module.startswith("freshper."):
            imports[folder] |= {node.module.split(".")[1]} - {folder}
    order = list(TopologicalSorter(imports).static_order())  # which refuses a cycle
    assert order.index("methods") < order.index("config") < order.index("envs") < order.index("training")


def test_no_two_classes_share_a_name():
    names = Counter(node.name for _, node in NODES if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == ["Keys"]  # each part's own, inside it
