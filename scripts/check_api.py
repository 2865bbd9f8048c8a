"""Fail if the Python API would break a program that was written against the last release.

The last release is the last commit that changed `.ci/released`.
"""

from __future__ import annotations

import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import cast

import griffe

PACKAGES = {"turnwire": "src", "turnwire_schemas": "generated"}


def breakages(root: Path, release: str, package: str) -> Iterator[str]:
    folder = PACKAGES[package]
    old = griffe.load_git(package, ref=release, repo=root, search_paths=[folder])
    new = griffe.load(package, search_paths=[root / folder], try_relative_path=False)
    for breakage in griffe.find_breaking_changes(old, new):
        is_version = breakage.obj.name == "__version__"
        # Wire types follow their specs, field by field. What we promise there is their names.
        is_removed_name = breakage.kind is griffe.BreakageKind.OBJECT_REMOVED and bool(
            breakage.obj.parent and breakage.obj.parent.is_module
        )
        if is_removed_name or (package == "turnwire" and not is_version):
            yield breakage.explain()
    if package == "turnwire":
        yield from lost_keywords(old, new)


def lost_keywords(
    old: griffe.Object | griffe.Alias, new: griffe.Object | griffe.Alias
) -> Iterator[str]:
    """griffe takes `**options` to accept any keyword that is removed, and ours do not."""
    for name, member in old.all_members.items():
        if not (member.is_public or name == "__init__") or name not in new.all_members:
            continue
        successor = new.all_members[name]
        if member.is_function and successor.is_function:
            before, after = (set(keywords(cast("griffe.Function", f))) for f in (member, successor))
            for lost in sorted(before - after):
                yield f"{member.path}({lost}): Parameter was removed"
        elif member.is_module or member.is_class:
            yield from lost_keywords(member, successor)


def keywords(function: griffe.Function) -> Iterator[str]:
    """The parameters' names, and the keys of an unpacked TypedDict."""
    for parameter in function.parameters:
        yield parameter.name
        kind = parameter.annotation
        if isinstance(kind, griffe.ExprSubscript) and kind.canonical_name == "Unpack":
            path = cast("griffe.Expr", kind.slice).canonical_path
            yield from function.modules_collection[path].all_members


def main() -> int:
    root = Path.cwd()
    command = ["git", "log", "-1", "--format=%H", "--", ".ci/released"]
    release = subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()
    if not release:
        sys.exit("No commit changes .ci/released. Run this at the root of a full clone.")
    found = [breakage for package in PACKAGES for breakage in breakages(root, release, package)]
    for breakage in found:
        print(breakage)
    print(f"{len(found)} breaking changes since the release at {release[:10]}")
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
