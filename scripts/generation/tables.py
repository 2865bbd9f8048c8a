"""Writes, for each union of Structs, its alias and the tables from tag to Struct."""

import re
from collections import defaultdict

from .schema import Schemas, classes, is_object_union, ref, resolve, tags


def constant_name(name: str) -> str:
    """Return `MCPToolCallError` as `MCP_TOOL_CALL_ERROR`."""
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", name).upper()


def tables(name: str, schemas: Schemas) -> dict[str, dict[str, str]]:
    """Return a union's tables by their names: one keyed on `type`, one on `role`, or both."""
    by_type: dict[str, list[str]] = defaultdict(list)
    untyped = []
    for member in classes(ref(name), schemas):
        found = tags(schemas[member], "type", schemas)
        for tag in found:
            by_type[tag].append(member)
        if not found:
            untyped.append(member)

    def roles(member: str) -> list[str]:
        return tags(schemas[member], "role", schemas)

    # Messages share a type. It is listed only if the first of them takes every role.
    typed = {
        tag: first
        for tag, (first, *others) in by_type.items()
        if all(set(roles(other)) <= set(roles(first)) for other in others)
    }
    shared = [member for group in by_type.values() if len(group) > 1 for member in group]
    by_role: dict[str, str] = {}
    for member in (*shared, *untyped):
        for role in roles(member):
            by_role.setdefault(role, member)
    constant = constant_name(name)
    named = {constant: typed, f"{constant}_BY_ROLE": by_role} if typed else {constant: by_role}
    return {key: table for key, table in named.items() if table}


def render(schemas: Schemas) -> list[str]:
    """Return the source of every union's alias and tables."""
    lines = []
    for name in schemas:
        if not is_object_union(schemas[resolve(name, schemas)], schemas):
            continue
        lines.append(f"\n{name}: TypeAlias = {' | '.join(classes(ref(name), schemas))}")
        for constant, table in tables(name, schemas).items():
            rows = "".join(f"{tag!r}: {member}," for tag, member in table.items())
            lines.append(f"{constant}: Final[Mapping[str, type[{name}]]] = {{{rows}}}")
    return lines
