"""Draws the first table under a heading of docs/performance.md.

python3 tests/bench/chart.py "Ranks on one GPU" <docs/performance.md >docs/speed.svg
"""

import itertools
import math
import sys
from collections.abc import Iterator

Row = dict[str, str]

COLOURS = {"colld": "#1a7f37", "Gloo": "#8c959f", "NCCL": "#54aeff", "Open MPI": "#bf8700"}
LEFT, TOP, LONGEST, BAR, GAP = 130, 44, 440, 12, 10


def first_table(lines: Iterator[str], heading: str) -> list[Row]:
    lines = itertools.dropwhile(lambda line: line != f"## {heading}\n", lines)
    start = itertools.dropwhile(lambda line: not line.startswith("|"), lines)
    table = itertools.takewhile(lambda line: line.startswith("|"), start)
    names, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in table)
    return [dict(zip(names, row, strict=True)) for row in rows]


def best_time(row: Row, library: str) -> float:
    cells = [row[name].replace(",", "") for name in row if name.startswith(library)]
    return min(float(cell) for cell in cells if cell[:1].isdigit())


def draw(rows: list[Row], heading: str) -> Iterator[str]:
    libraries = [library for library in COLOURS if any(n.startswith(library) for n in rows[0])]
    times = [best_time(row, library) for row in rows for library in libraries]
    shortest = 10 ** math.floor(math.log10(min(times)))
    step = len(libraries) * BAR + GAP
    yield (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="680" height="{TOP + len(rows) * step}"'
        ' font-family="sans-serif" font-size="11">'
    )
    yield '<rect width="100%" height="100%" fill="#fff"/>'
    yield (
        f'<text x="10" y="22" font-size="13" font-weight="bold">{heading}: µs for an all-reduce,'
        f" on a logarithmic scale from {shortest}</text>"
    )
    for index, row in enumerate(rows):
        top = TOP + index * step
        yield f'<text x="10" y="{top + 22}">{row["Ranks"]} ranks, {row["Size"]}</text>'
        for place, library in enumerate(libraries):
            time, colour = best_time(row, library), COLOURS[library]
            y = top + place * BAR
            width = max(1, round(LONGEST * math.log(time / shortest, max(times) / shortest)))
            yield f'<rect x="{LEFT}" y="{y}" width="{width}" height="{BAR - 1}" fill="{colour}"/>'
            yield f'<text x="{LEFT + width + 4}" y="{y + BAR - 2}">{library} {time:,g}</text>'
    yield "</svg>"


if __name__ == "__main__":
    print(*draw(first_table(sys.stdin, sys.argv[1]), sys.argv[1]), sep="\n")
