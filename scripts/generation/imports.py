"""Finds the imports that work with one version of the generated code and not with the next."""

import ast
from collections.abc import Mapping


def broken(before: Mapping[str, str], after: Mapping[str, str]) -> list[str]:
    """Return the dotted names that are gone. Both arguments map a file's path to its text."""
    return [
        f"turnwire_schemas.{path.removesuffix('.py').replace('/', '.')}.{name}"
        for path, source in sorted(before.items())
        if source != after.get(path)
        for name in sorted(_defined(source) - _defined(after.get(path, "")))
    ]


def _defined(source: str) -> set[str]:
    names = set()
    for node in ast.parse(source).body:
        match node:
            case (
                ast.ClassDef(name=name)
                | ast.AnnAssign(target=ast.Name(id=name))
                | ast.Assign(targets=[ast.Name(id=name)])
            ):
                names.add(name)
    return names
