"""Print a Markdown table, and write it between its markers in the docs."""

import re
from collections.abc import Iterable
from pathlib import Path

DOCS_DIRECTORY = Path(__file__).resolve().parents[2] / "docs"
TableRows = Iterable[list[str]]


def publish_table(name: str, rows: TableRows, updates_docs: bool) -> None:
    print(f"\n{name}\n")
    lines = []
    for row in rows:
        new_lines = [f"| {' | '.join(row)} |", *["|" + "---|" * len(row)] * (not lines)]
        print(*new_lines, sep="\n", flush=True)
        lines += new_lines
    pattern = re.compile(rf"(<!-- {name} -->\n).*?(<!-- end -->)", re.DOTALL)
    for page in DOCS_DIRECTORY.glob("*.md") if updates_docs else ():
        page.write_text(
            pattern.sub(lambda match: "\n".join([match[1], *lines, "", match[2]]), page.read_text())
        )
