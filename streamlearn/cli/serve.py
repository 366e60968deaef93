import gc
import sys
from typing import Any

import click

from streamlearn.cli import common
from streamlearn.cli.help import Command
from streamlearn.options import PredictOptions


@click.command(
    "serve",
    cls=Command,
    common_options=["host", "port", "id", "top", "explain", "name"],
    example="click.model --port 8000 --explain 3",
)
@common.model_argument
@common.create_single_value_option(
    "--host", default="127.0.0.1", metavar="ADDRESS", help="Where to listen. Default: 127.0.0.1."
)
@common.create_single_value_option(
    "--port",
    type=click.IntRange(0, 65535),
    default=8000,
    metavar="N",
    help="The port, or 0 for any free one. Default: 8000.",
)
@common.add_options(PredictOptions, "join", "encoding", "id", "top", "name", "explain")
def run_serve_command(model_path: str, host: str, port: int, **option_values: Any) -> None:
    """Serve predictions over HTTP.

    POST a JSON object, or a list of them, to /predict. The model is reloaded if its file changes.
    """
    options = PredictOptions.parse(option_values | {"json": True})
    from streamlearn.serving.server import serve

    # So that a reload delays requests by neither the GIL nor a long garbage collection.
    sys.setswitchinterval(0.0002)
    gc.freeze()
    try:
        serve(model_path, options, host, port, lambda message: common.print_status([message]))
    except KeyboardInterrupt:  # the normal way to stop the server
        raise click.exceptions.Exit(common.get_interrupt_exit_status()) from None
