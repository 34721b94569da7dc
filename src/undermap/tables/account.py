"""How a table was understood, in a few lines that let its owner spot a misreading."""

from dataclasses import dataclass

from undermap.core.numbers import number


@dataclass(frozen=True)
class Reading:
    table: str
    file: dict[str, str]  # its sheet or layer, or its separator and encoding
    rows_used: int
    rows_left_out: int
    columns: dict[str, str]  # by role, each with its units or reference system
    units: str | None
    range: list[float] | None  # of the target
    extent: list[float] | None  # west, south, east and north
    notes: list[str]

    def lines(self) -> list[str]:
        file = ", ".join(f"{name} {text}" for name, text in self.file.items())
        rows = f"{self.rows_used:,} row(s) used, {self.rows_left_out:,} left out"
        if "profiles" in self.columns:
            rows = f"{self.rows_used:,} profile(s) used, {self.rows_left_out:,} row(s) left out"
        facts = dict(self.columns)
        if self.range:
            units = self.units or "(no units stated)"
            facts["target"] = f"{facts.pop('target')}, from {' to '.join(map(number, self.range))} {units}"
        if self.extent:
            west, south, east, north = self.extent
            facts["extent"] = f"{_degrees(west, 'EW')} to {_degrees(east, 'EW')}, "
            facts["extent"] += f"{_degrees(south, 'NS')} to {_degrees(north, 'NS')}"
        lines = [f"Read {self.table}{f' ({file})' if file else ''}: {rows}."]
        lines += [f"  {role}: {text}" for role, text in facts.items()] + [f"  {note}" for note in self.notes]
        # A file's text must not steer the terminal.
        return ["".join(filter(str.isprintable, line)) for line in lines]


def _degrees(value: float, sides: str) -> str:
    return f"{abs(value):.3f}° {sides[value < 0]}"
