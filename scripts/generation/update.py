"""Moves a checkout to new upstream documents."""

from collections.abc import Mapping

from . import contract, coverage, drift, imports, package, renames, report
from .apis import APIS
from .checkout import Checkout, read_json, write_json
from .spelling import keep_spelling
from .upstream import Upstream


def update(documents: Mapping[str, Upstream], checkout: Checkout) -> str:
    """Re-derive the contracts, regenerate, and return the drift report.

    Nothing is written until all has been generated, so a failure leaves the checkout as it was.
    """
    record, aliases = read_json(checkout.sources), read_json(checkout.aliases)
    lines = [_record(name, upstream, record) for name, upstream in documents.items()]

    contracts, changes, renamed, packages = {}, {}, {}, []
    for api in APIS:
        held = read_json(checkout.contract(api))
        old = new = package.upstream_schemas(held)
        if api.source in documents:
            contracts[api.name] = contract.derive(api, documents[api.source].document)
            parts = contracts[api.name]["components"]
            parts["schemas"] = keep_spelling(held["components"]["schemas"], parts["schemas"])
            new = package.upstream_schemas(contracts[api.name])
            changes[api.name] = drift.changes(api, old, new)
            earlier = aliases[api.name]
            aliases[api.name] = renames.carry_forward(api, earlier, old, new)
            renamed[api.name] = sorted(_pairs(aliases[api.name]) - _pairs(earlier))
        packages.append(package.assemble(api, new, aliases[api.name], checkout))
    files = package.sources(packages)
    broken = imports.broken(package.on_disk(checkout), files)

    for api in APIS:
        if api.name in contracts:
            write_json(checkout.contract(api), contracts[api.name])
    write_json(checkout.sources, record)
    write_json(checkout.aliases, aliases)
    package.write(files, checkout)

    for api, made in zip(APIS, packages, strict=True):
        if api.name in contracts:
            prefix = f"turnwire_schemas.{api.name}"
            own = [name for name in broken if name.startswith(f"{prefix}.")]
            unknown = coverage.unknown(api, changes[api.name], checkout)
            found = report.Drift(
                prefix, changes[api.name], renamed[api.name], own, unknown, made.retired
            )
            lines.append(report.render(found))
    return "\n\n".join(lines)


def _record(name: str, upstream: Upstream, record: dict[str, dict[str, str]]) -> str:
    """Note a new document in the record, and return the line that reports it."""
    was = record[name]
    if was["sha256"] != upstream.sha256:
        record[name] = {
            "source": upstream.source,
            "version": upstream.version,
            "sha256": upstream.sha256,
        }
    versions = (f"{entry['version']} ({entry['sha256'][:12]})" for entry in (was, record[name]))
    return f"{name}: {' -> '.join(versions)}"


def _pairs(aliases: renames.Aliases) -> set[tuple[str, str]]:
    return {pair for names in aliases.values() for pair in names.items()}
