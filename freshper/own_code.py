"""Fingerprints of a user's code, with the modules of theirs that it imports. It is only read, never run."""

import ast
import hashlib
import inspect
import json
import sys
import sysconfig
from collections.abc import Iterator
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, resolve_name
from pathlib import Path
from types import ModuleType

IMPORTS = "_imports"
_INSTALLED = {"site-packages", "dist-packages"}
_IMPORTERS = {"import_module", "__import__", "resolve_name"}


def code_fingerprint(code: object, name: str = "environment") -> dict[str, str]:
    """Of a user's class, function or module, which our commit does not cover.

    Its file goes under `name`. The user's own modules that it imports, if any, go under `name_imports`.
    """
    module = inspect.getmodule(code)
    if module is None or module.__name__.startswith("freshper.") or not getattr(module, "__file__", None):
        return {}
    imports = {key: sha256(path.read_bytes()) for key, path in own_imports(module).items()}
    own = {name: sha256(Path(inspect.getfile(module)).read_bytes())}
    return own | ({name + IMPORTS: sha256(json.dumps(imports).encode())} if imports else {})


def sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def own_imports(module: ModuleType) -> dict[str, Path]:
    """By name, those reached directly or through one another, also from inside a function.

    A module is the user's own if it is of the same package as `module`, or was not installed.
    """
    package = module.__name__.partition(".")[0]
    found: dict[str, Path] = {}
    seen, waiting = set(), [module.__name__]
    while waiting:
        if (name := waiting.pop()) in seen:
            continue
        seen.add(name)
        waiting += name.rpartition(".")[:1] if "." in name else []
        spec = _spec(name)
        if spec is None or not spec.has_location or not spec.origin:
            continue
        path, top = Path(spec.origin), name.partition(".")[0]
        if path.is_file() and (top == package or not (top == "freshper" or _is_installed(path))):
            found[name] = path
            waiting += _imported_names(path, spec.parent or "")
    return {name: path for name, path in sorted(found.items()) if name != module.__name__}


def _is_installed(path: Path) -> bool:
    return not _INSTALLED.isdisjoint(path.parts) or path.is_relative_to(sysconfig.get_path("stdlib"))


def _spec(name: str) -> ModuleSpec | None:
    """Unlike `find_spec`, this does not import the packages above a module."""
    if name in sys.modules:
        return getattr(sys.modules[name], "__spec__", None)
    above, _, last = name.rpartition(".")
    if not above:
        return find_spec(name) if name else None
    parent = _spec(above)
    spec = PathFinder.find_spec(last, list(parent.submodule_search_locations or []) if parent else [])
    if spec:
        spec.name = name
    return spec


def _imported_names(path: Path, package: str) -> Iterator[str]:
    """Some of them are no modules: `from a import b` gives both `a` and `a.b`."""
    try:
        tree = ast.parse(path.read_bytes())
    except (SyntaxError, ValueError):  # a compiled module, or one that will fail when it is imported
        return
    for node in ast.walk(tree):
        match node:
            case ast.Import():
                yield from (alias.name for alias in node.names)
            case ast.ImportFrom() if node.level <= (package.count(".") + 1 if package else 0):
                base = resolve_name("." * node.level + (node.module or ""), package)
                yield from (base, *(f"{base}.{alias.name}" for alias in node.names))
            case ast.Call(
                func=ast.Name(id=called) | ast.Attribute(attr=called), args=[ast.Constant(str(name)), *_]
            ) if called in _IMPORTERS:
                yield (package if name.startswith(".") else "") + name.partition(":")[0]
