"""Measure turnwire's CPU and memory beside its peers. See docs/benchmarks.md."""

import argparse
import sys
from pathlib import Path

from benchmarks import BenchmarkError, page, report
from benchmarks.arena import Arena
from benchmarks.results import Effort, Table
from benchmarks.suites import calls, crowd, gateway, growth, imports, loop

ROOT = Path(__file__).resolve().parents[1]
ROWS = {
    "burst": calls.burst,
    "paced": calls.paced,
    "history": calls.history,
    "loop": loop.loop,
    "import": imports.imports,
    "crowd": crowd.crowd,
    "gateway": gateway.throughput,
    "gateway-start": gateway.start,
    "gateway-hold": gateway.hold,
    "growth": growth.growth,
}


def main() -> None:
    """Run the command."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"any of: {', '.join(ROWS)}")
    parser.add_argument("--quick", action="store_true", help="one round at a tenth of the size")
    parser.add_argument("--no-litellm", action="store_true", help="leave LiteLLM out")
    parser.add_argument(
        "--litellm-env",
        type=Path,
        default=ROOT / ".cache" / "litellm",
        metavar="FOLDER",
        help="where to install LiteLLM (default: .cache/litellm)",
    )
    parser.add_argument(
        "--no-compiled", action="store_true", help="leave the compiled gateways out"
    )
    parser.add_argument("--write", action="store_true", help="update docs/benchmarks.md")
    arguments = parser.parse_args()
    if unknown := set(arguments.rows) - set(ROWS):
        parser.error(f"there is no row {min(unknown)!r}. Choose from: {', '.join(ROWS)}")
    is_partial = arguments.no_litellm or arguments.no_compiled
    if arguments.write and (arguments.rows or arguments.quick or is_partial):
        parser.error("--write needs a full run, so that all of the page's figures are from one")

    effort = Effort(rounds=1, is_quick=True) if arguments.quick else Effort(rounds=5)
    tables: list[Table] = []
    compiled = None if arguments.no_compiled else ROOT / ".cache"
    with Arena(None if arguments.no_litellm else arguments.litellm_env, compiled) as arena:
        for row in arguments.rows or ROWS:
            print(row, file=sys.stderr)
            measured = ROWS[row](arena, effort)
            print(report.details(measured), flush=True)
            tables += measured
    print(report.summary(tables))
    if arguments.write:
        page.write(ROOT / "docs" / "benchmarks.md", tables)


if __name__ == "__main__":
    try:
        main()
    except BenchmarkError as error:
        sys.exit(f"error: {error}")
