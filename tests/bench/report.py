"""The comparison as Markdown."""

import os
import platform
import re
from collections import Counter
from pathlib import Path

from cases import Case, Outcome
from contenders import Contender
from sections import Table
from steps import Schedule
from targets import Against, Kind
from verdicts import Judge, Verdict

Column = tuple[str, list[str]]

TEXT_COLUMNS = ["Operation", "Memory", "Variant", "Reference", "Target", "Met", "Figure", "Table"]
ANY_PEER, REFERENCE = Against("", (Contender,)), Against("")


def describe_machine(gpu: str | None) -> str:
    model = re.search(r"^model name\s*: (.+)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    processor = f"{model[1] if model else platform.machine()}, {len(os.sched_getaffinity(0))} cores"
    return f"{gpu or 'No GPU'}; {processor}; Linux {platform.release()}."


def format_size(size: int) -> str:
    for unit, shift in (("GiB", 30), ("MiB", 20), ("KiB", 10)):
        if size and size % (1 << shift) == 0:
            return f"{size >> shift} {unit}"
    return f"{size:,} B"


def format_number(number: float | None) -> str:
    if number is None:
        return ""
    return f"{number:,.0f}" if abs(number) >= 99.95 or number == 0 else f"{number:#.3g}"


def format_outcome(outcome: Outcome) -> str:
    best = outcome.best()
    return format_number(best.time_us) if best else "wrong" if outcome.figures else outcome.excuse


def format_ranks(case: Case) -> str:
    nodes = case.site.nodes
    return f"{nodes} nodes x {case.ranks / nodes:g}" if nodes > 1 else str(case.ranks)


def format_variant(case: Case) -> str:
    remarks = {
        case.dtype: case.dtype != "float32",
        f"offset {case.offset}": case.offset,
        f"{case.depth} at a time": case.depth,
        "other stream busy": case.busy,
    }
    return ", ".join(remark for remark, applies in remarks.items() if applies)


def format_met(verdicts: list[Verdict]) -> str:
    answers = {verdict.met for verdict in verdicts}
    return "**no**" if False in answers else "?" if None in answers else "yes" if answers else ""


def print_columns(title: str, columns: list[Column]) -> None:
    """Leaves out those that are empty."""
    headings, cells = zip(*(column for column in columns if any(column[1])), strict=True)
    rules = ["---" if heading in TEXT_COLUMNS else "---:" for heading in headings]
    print(f"\n## {title}\n")
    for row in (headings, rules, *zip(*cells, strict=True)):
        print(f"| {' | '.join(row)} |", flush=True)


def label_columns(table: Table) -> list[Column]:
    cases = table.cases
    kinds = [
        ("Operation", [case.operation for case in cases], {"all_reduce", *table.section.split()}),
        ("Memory", [case.memory for case in cases], {table.section, "gpu"}),
    ]
    return [
        *(
            (name, cells)
            for name, cells, plain in kinds
            if len(set(cells)) > 1 or cells[0] not in plain
        ),
        ("Ranks", [format_ranks(case) for case in cases]),
        ("Size", [format_size(case.size) for case in cases]),
        ("Variant", [format_variant(case) for case in cases]),
    ]


def reference_columns(table: Table, judge: Judge) -> list[Column]:
    def rate(case: Case) -> str:
        figure = judge.own(case)
        return format_number(table.work(case) / figure.time_us / 1e3 if figure else None)

    references = [table.references[case] for case in table.cases]
    outcomes = [judge.schedule.outcome(table.contenders[0], case) for case in references]
    shares = [judge.reached(Kind.PERCENT_OF_RATE, REFERENCE, case) for case in table.cases]
    names = [
        "copy" if case.operation == "copy" else f"{case.ranks} ranks, {format_size(case.size)}"
        for case in references
    ]
    return [
        ("GB/s", [rate(case) for case in table.cases]),
        ("Reference", names),
        ("Its time", [format_outcome(outcome) for outcome in outcomes]),
        ("Its GB/s", [rate(case) for case in references]),
        ("% of its rate", [format_number(share) for share in shares]),
    ]


def print_table(table: Table, schedule: Schedule) -> list[list[Verdict]]:
    """Returns the verdicts of each row."""
    judge, cases = Judge(table, schedule), table.cases
    columns = label_columns(table)
    for contender in table.contenders:
        times = [
            format_outcome(schedule.outcome(contender, case)) if contender.takes(case) else ""
            for case in cases
        ]
        columns.append((contender.title(), times))
    columns += reference_columns(table, judge) if table.references else []
    ratios = [format_number(judge.reached(Kind.TIMES_FASTER, ANY_PEER, case)) for case in cases]
    verdicts = [judge.verdicts(case) for case in cases]
    reached = [[format_number(verdict.reached) or "?" for verdict in row] for row in verdicts]
    columns += [
        ("Best peer / colld", ratios),
        ("Target", ["; ".join(verdict.target for verdict in row) for row in verdicts]),
        ("Reached", ["; ".join(row) for row in reached]),
        ("Met", [format_met(row) for row in verdicts]),
    ]
    print_columns(table.title, columns)
    return verdicts


def print_summary(verdicts: dict[str, list[list[Verdict]]], schedule: Schedule) -> None:
    """The verdicts are by table and row."""
    counts = {
        title: Counter(map(format_met, rows)) for title, rows in verdicts.items() if any(rows)
    }
    answers = {"Rows met": "yes", "Missed": "**no**", "Unknown": "?"}
    columns = [
        (name, [str(c[answer]) for c in counts.values()]) for name, answer in answers.items()
    ]
    if counts:
        print_columns("Summary", [("Table", list(counts)), *columns])

    missing: dict[Contender, set[str]] = {}
    for contender, case in schedule.outcomes:
        missing.setdefault(contender, set()).update(contender.missing(case))
    print()
    for contender, needs in missing.items():
        lack = f"; what was not run needs {' and '.join(sorted(needs))}" if needs else ""
        print(f"- {contender.title()}: {contender.settings}{lack}.")
