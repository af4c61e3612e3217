"""A portable digest of the code that a stage runs."""

import ast
import hashlib
import json
import os
from functools import cache
from importlib.util import resolve_name
from pathlib import Path

from longplay.pipeline.workspace.paths import PACKAGE_LINK

PACKAGE_DIR = Path(__file__).resolve().parents[2]
TEMPLATE_SUFFIXES = (".html", ".css")


def link_package() -> None:
    """Record which installation was fingerprinted, as a symbolic link to its package."""
    PACKAGE_LINK.unlink(missing_ok=True)
    # Relative inside a checkout, so that the directory can be moved.
    is_checkout = PACKAGE_DIR.is_relative_to(Path.cwd())
    target = os.path.relpath(PACKAGE_DIR, PACKAGE_LINK.parent) if is_checkout else PACKAGE_DIR
    PACKAGE_LINK.symlink_to(target)


def remove_stale_package_link() -> bool:
    """Remove a link to another installation, and return whether there was one."""
    is_stale = PACKAGE_LINK.is_symlink() and PACKAGE_LINK.resolve() != PACKAGE_DIR
    if is_stale:
        PACKAGE_LINK.unlink()
    return is_stale


def compute_code_fingerprint(module: str, package: Path = PACKAGE_DIR) -> str:
    """Digest `module`, its parent packages, and all that they import from `package`.

    Layout, comments and docstrings do not count. A module's templates are the files beside it that
    share its name, and count as its code.
    """
    sources: dict[str, str] = {}
    visited = set()
    pending = [module]
    while pending:
        name = pending.pop()
        if name in visited:
            continue
        visited.add(name)
        if path := _find_source(name, package):
            sources[name], imports = _parse_source(path.read_bytes())
            for template_path in filter(Path.is_file, map(path.with_suffix, TEMPLATE_SUFFIXES)):
                sources[name + template_path.suffix] = template_path.read_text("utf-8")
            parent = name.rpartition(".")[0]
            anchor = name if path.name == "__init__.py" else parent
            pending += [parent, *(resolve_name(imported, anchor) for imported in imports)]
    return hashlib.sha256(json.dumps(sources, sort_keys=True).encode()).hexdigest()


def _find_source(module: str, package: Path) -> Path | None:
    """Return the file that defines `module`, or None if it is not a module in `package`."""
    top_name, *inner_names = module.split(".")
    if top_name != package.name:
        return None
    path = package.joinpath(*inner_names)
    return next(filter(Path.is_file, (path / "__init__.py", path.with_suffix(".py"))), None)


@cache
def _parse_source(source: bytes) -> tuple[str, list[str]]:
    """Return a digest of the syntax tree of `source`, and the names that it imports."""
    imports: list[str] = []
    tree = _normalize_node(ast.parse(source), imports)
    return hashlib.sha256(ascii(tree).encode()).hexdigest(), imports


def _normalize_node(node: object, imports: list[str]) -> object:
    """Return `node` as nested lists, and append the names that it imports to `imports`.

    `ast.dump` and `ast.unparse` differ between Python versions. New versions add optional fields,
    so empty fields are omitted, except for constants such as 0.
    """
    if isinstance(node, list):
        return [_normalize_node(item, imports) for item in node if not _is_docstring(item)]
    if not isinstance(node, ast.AST):
        return node
    if isinstance(node, ast.Import):
        imports += [alias.name for alias in node.names]
    elif isinstance(node, ast.ImportFrom):
        base = "." * node.level + (node.module or "")
        prefix = f"{base}." if node.module else base
        imports += [base, *(prefix + alias.name for alias in node.names)]
    elif isinstance(node, ast.JoinedStr):
        # Some 3.12 releases put empty strings into format specifiers.
        node.values = [
            part for part in node.values if not (isinstance(part, ast.Constant) and not part.value)
        ]
    fields = [
        (name, _normalize_node(value, imports))
        for name, value in ast.iter_fields(node)
        if value or (name == "value" and value is not None)
    ]
    return [type(node).__name__, *fields]


def _is_docstring(node: object) -> bool:
    match node:
        case ast.Expr(value=ast.Constant(value=str())):
            return True
    return False
