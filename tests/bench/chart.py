"""Draws the README's chart from the first table of docs/performance.md.

python3 tests/bench/chart.py <docs/performance.md >docs/speed.svg
"""

import itertools
import math
import sys
from collections.abc import Iterator

Row = dict[str, str]

COLOURS = {"colld": "#1a7f37", "Gloo": "#8c959f", "NCCL": "#54aeff"}
LEFT, TOP, DECADE, BAR, GAP = 130, 44, 130, 12, 10
SHORTEST = 100  # microseconds at the axis


def first_table(lines: Iterator[str]) -> list[Row]:
    start = itertools.dropwhile(lambda line: not line.startswith("|"), lines)
    table = itertools.takewhile(lambda line: line.startswith("|"), start)
    names, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in table)
    return [dict(zip(names, row, strict=True)) for row in rows]


def best_time(row: Row, library: str) -> int:
    cells = [row[name].replace(",", "") for name in row if name.startswith(library)]
    return round(min(float(cell) for cell in cells if cell[:1].isdigit()))


def draw(rows: list[Row]) -> Iterator[str]:
    step = len(COLOURS) * BAR + GAP
    yield (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="680" height="{TOP + len(rows) * step}"'
        ' font-family="sans-serif" font-size="11">'
    )
    yield '<rect width="100%" height="100%" fill="#fff"/>'
    yield (
        '<text x="10" y="22" font-size="13" font-weight="bold">All-reduce among ranks on one GPU:'
        f" microseconds, on a logarithmic scale from {SHORTEST}; shorter is better</text>"
    )
    for index, row in enumerate(rows):
        top = TOP + index * step
        yield f'<text x="10" y="{top + 22}">{row["Ranks"]} ranks, {row["Size"]}</text>'
        for place, (library, colour) in enumerate(COLOURS.items()):
            time = best_time(row, library)
            y = top + place * BAR
            width = max(1, round(DECADE * math.log10(time / SHORTEST)))
            yield f'<rect x="{LEFT}" y="{y}" width="{width}" height="{BAR - 1}" fill="{colour}"/>'
            yield f'<text x="{LEFT + width + 4}" y="{y + BAR - 2}">{library} {time:,}</text>'
    yield "</svg>"


if __name__ == "__main__":
    print(*draw(first_table(sys.stdin)), sep="\n")
