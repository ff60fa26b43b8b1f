"""The samples of a run, and their tables."""

import statistics
from collections import defaultdict


def number(value):
    return "" if value is None else f"{value:.0f}" if abs(value) >= 100 else f"{value:#.3g}"


def table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


class Figures:
    def __init__(self):
        self.samples = defaultdict(lambda: defaultdict(lambda: defaultdict(list)))

    def add(self, measure, row, column, value):
        self.samples[measure][row][column].append(value)

    def add_all(self, column, rows):
        for row, values in rows.items():
            for measure, value in values.items():
                self.add(measure, row, column, value)

    def rows(self, measure):
        return list(self.samples.get(measure, ()))

    def median(self, measure, row, column):
        """None for what was not measured."""
        values = self.samples.get(measure, {}).get(row, {}).get(column)
        return statistics.median(values) if values else None

    def cell(self, measure, row, column):
        """The median, and how far a typical round was from it."""
        median, values = self.median(measure, row, column), self.samples[measure][row].get(column)
        if not median or len(values) < 3:
            return number(median)
        spread = statistics.median(abs(value - median) for value in values) / median
        return f"{number(median)} ±{spread:.0%}"

    def table(self, measure, rows):
        columns = list(dict.fromkeys(c for row in rows for c in self.samples[measure][row]))
        cells = [[row, *(self.cell(measure, row, column) for column in columns)] for row in rows]
        return table([measure, *columns], cells)
