"""Format tables and numbers as plain text."""

from collections.abc import Sequence


def format_text_table(
    header: Sequence[str], rows: Sequence[Sequence[str]], alignments: str
) -> list[str]:
    """Return the table's lines. `alignments` has `<` (left) or `>` (right) for each column."""
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    return [
        "".join(
            f"  {cell:{alignment}{width}}"
            for cell, alignment, width in zip(row, alignments, widths, strict=True)
        ).rstrip()
        for row in (header, *rows)
    ]


def format_significant(number: float, decimals: int = 4, sign: str = "") -> str:
    """Format `number` with `decimals` decimal places. `sign` may be `+`.

    Magnitudes in [1000, 1e10) get no decimal places. Larger ones, and nonzero ones below
    10 ** (1 - decimals), get 3 significant digits.
    """
    magnitude = abs(number)
    if 1000 <= magnitude < 1e10:
        return f"{number:{sign},.0f}"
    if magnitude == 0 or 10 ** (1 - decimals) <= magnitude < 1000:
        return f"{number:{sign}.{decimals}f}"
    return f"{number:{sign}.3g}"
