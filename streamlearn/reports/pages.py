"""Render `--report` as one self-contained HTML page."""

from pathlib import Path
from typing import Any

from streamlearn.errors import import_extra
from streamlearn.runtime.files import FilePath, write_chunks
from streamlearn.runtime.plaintext import format_significant

jinja2 = import_extra("jinja2", "report")


def write_page(path: FilePath, template_name: str, **context: Any) -> None:
    """Render the template `template_name` with `context`, and write the HTML to `path`.

    Every value is escaped, except where the template marks a chart as safe.
    """
    loader = jinja2.FileSystemLoader(Path(__file__).with_name("templates"))
    environment = jinja2.Environment(
        loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {
        "format_count": "{:,}".format,
        "format_percent": "{:.1%}".format,
        "format_significant": format_significant,
    }
    write_chunks(path, [environment.get_template(template_name).render(context).encode()])
