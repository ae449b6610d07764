"""Tables of results, as Markdown."""

from dataclasses import dataclass, field

ABSENT = "-"


@dataclass
class Table:
    title: str
    header: list[str]
    rows: list[list[str]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def markdown(self) -> str:
        widths = [max(map(len, column)) for column in zip(self.header, *self.rows, strict=True)]
        lines = [
            "| " + " | ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)) + " |"
            for row in (self.header, ["-" * width for width in widths], *self.rows)
        ]
        return "\n\n".join([f"## {self.title}", "\n".join(lines), *self.notes]) + "\n"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return ABSENT
    return f"{seconds:.2f} s" if seconds >= 0.9995 else f"{seconds * 1000:.3g} ms"


def ratio(
    dividend: float | None, divisor: float | None, at_least: float | None = None, at_most: float | None = None
) -> str:
    """A ratio of two times, with its goal if it has one."""
    if dividend is None or divisor is None:
        return ABSENT
    measured = dividend / divisor
    text = f"{measured:.0f}x" if measured >= 100 else f"{measured:.3g}x"
    if at_least is not None:
        return f"{text} ({verdict(measured >= at_least)} {at_least:g}x)"
    if at_most is not None:
        return f"{text} ({verdict(measured <= at_most)} {at_most:g}x)"
    return text


def verdict(met: bool) -> str:
    return "meets" if met else "MISSES"
