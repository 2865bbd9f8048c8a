"""The results as Markdown."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from math import ceil
from statistics import median

from benchmarks.results import Case, Goal, Table

TIMES = "\N{MULTIPLICATION SIGN}"


def figure(value: float) -> str:
    """Write about three digits, which is more than the noise deserves."""
    return f"{value:,.{0 if value >= 100 else 1 if value >= 2 else 2}f}"


def with_goals(tables: Iterable[Table]) -> Iterator[tuple[Table, Case, Goal, float]]:
    """Yield the cases that have a goal, and how many times less than the peer turnwire took."""
    for table in tables:
        for case in table.cases:
            if case.goal and case.goal.peer in case.samples and not case.goal.at_most:
                yield table, case, case.goal, _down(median(case.ratios(case.goal.peer)))


def summary(tables: Sequence[Table]) -> str:
    rows = []
    for table, case, goal, ratio in with_goals(tables):
        ratios = list(map(_down, case.ratios(goal.peer)))
        rows.append(
            [
                f"{table.title}: {case.name}",
                f"{figure(case.value('turnwire'))} {table.unit}",
                f"{goal.peer}: {figure(case.value(goal.peer))} {table.unit}",
                f"**{figure(ratio)}{TIMES}**",
                f"{figure(min(ratios))} to {figure(max(ratios))}",
                _verdict(ratio, goal.must),
                _near_floor(case, goal.floor, goal.aim)
                if goal.floor
                else _verdict(ratio, goal.aim),
            ]
        )
    head = ["Work", "turnwire", "Beside", "Ratio", "Rounds", "Must", "Aim"]
    ceilings = list(_ceilings(tables))
    more = _grid([*head[:3], "Times as much", *head[4:]], ceilings) if ceilings else ""
    return "\n".join(filter(None, [_grid(head, rows), more]))


def _ceilings(tables: Iterable[Table]) -> Iterator[list[str]]:
    for table, case in ((one, case) for one in tables for case in one.cases):
        if (goal := case.goal) and goal.at_most and goal.peer in case.samples:
            ratios = [ceil(ratio * 100) / 100 for ratio in case.ratios("turnwire", goal.peer)]
            ratio = median(ratios)
            yield [
                f"{table.title}: {case.name}",
                f"{figure(case.value('turnwire'))} {table.unit}",
                f"{goal.peer}: {figure(case.value(goal.peer))} {table.unit}",
                f"**{ratio:.2f}{TIMES}**",
                f"{min(ratios):.2f} to {max(ratios):.2f}",
                *(
                    f"{most:g}{TIMES} {'met' if ratio <= most else 'missed'}"
                    for most in (goal.must, goal.aim)
                ),
            ]


def details(tables: Iterable[Table]) -> str:
    return "\n".join(
        f"### {table.title} ({table.unit})\n\n{_detail(table)}"
        for table in tables
        if not table.is_repeat
    )


def _detail(table: Table) -> str:
    fullest = max(table.cases, key=lambda case: len(case.samples))
    rows = [
        [name, *(figure(case.value(name)) if name in case.samples else "" for case in table.cases)]
        for name in fullest.samples
    ]
    if table.quotient:
        ratios = (median(case.ratios(*table.quotient)) for case in table.cases)
        rows.append([" / ".join(table.quotient), *(f"**{figure(r)}{TIMES}**" for r in ratios)])
    return _grid(["", *(case.name for case in table.cases)], rows)


def _down(ratio: float) -> float:
    """Round down, so that no ratio reads as a target that it missed."""
    return int(ratio * 10) / 10


def _verdict(ratio: float, target: float) -> str:
    return f"{target:g}{TIMES} {'met' if ratio >= target else 'missed'}"


def _near_floor(case: Case, floor: str, limit: float) -> str:
    ratio = median(case.ratios("turnwire", floor))
    verdict = "met" if ratio <= limit else "missed"
    return f"{limit:g}{TIMES} the floor {verdict} ({figure(ratio)})"


def _grid(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    rule = ["---", *["--:"] * (len(head) - 1)]
    return "".join(f"| {' | '.join(row)} |\n" for row in (head, rule, *rows))
