"""The options, output functions and signal handling that the commands share."""

import json
import logging
import os
import signal
import sys
from collections.abc import Callable, Container, Iterable
from dataclasses import fields
from types import FrameType
from typing import Any

import click

from streamlearn.errors import UsageError, format_list
from streamlearn.options import Options
from streamlearn.reports.json_types import convert_to_json_types
from streamlearn.runtime.cancellation import CancellationToken
from streamlearn.runtime.files import open_output

ERASE_LINE = "\r\x1b[K"

Decorator = Callable[[Any], Any]
received_signals: list[int] = []


def create_single_value_option(*flags: str, default: Any = None, **attributes: Any) -> Decorator:
    """Return an option that rejects conflicting repeats. click would silently keep the last."""

    def get_single_value(_: click.Context, option: click.Parameter, values: tuple[Any, ...]) -> Any:
        if len(set(values)) > 1:
            value_list = format_list(map(str, values))
            raise UsageError(f"{option.opts[-1]} takes one value, but was given {value_list}.")
        return values[0] if values else default

    return click.option(*flags, multiple=True, callback=get_single_value, **attributes)


def add_options(
    options_class: type[Options], *names: str, hidden_names: Container[str] = ()
) -> Decorator:
    """Return a decorator that adds the fields `names` (default: all) of `options_class` as options.

    The values are not validated here, but by `options_class.parse`. --help omits `hidden_names`.
    """

    def decorate_command(command: Any) -> Any:
        for field in reversed(fields(options_class)):
            if names and field.name not in names:
                continue
            metadata = field.metadata
            flags = [
                *filter(None, [metadata.get("short")]),
                options_class.get_flag(field.name),
                field.name,
            ]
            attributes = {"help": metadata["help"], "hidden": field.name in hidden_names}
            if field.default is False:
                add_option = click.option(*flags, is_flag=True, **attributes)
            elif field.default == ():
                add_option = click.option(
                    *flags, multiple=True, metavar=metadata["metavar"], **attributes
                )
            else:
                add_option = create_single_value_option(
                    *flags, metavar=metadata["metavar"], **attributes
                )
            command = add_option(command)
        return command

    return decorate_command


def _resolve_inputs(
    context: click.Context, _: click.Parameter, paths: tuple[str, ...]
) -> list[str]:
    if not paths and not context.resilient_parsing and os.isatty(0):
        raise UsageError("give an input file, or pipe one in.")
    return list(paths) or ["-"]


inputs_argument = click.argument("inputs", nargs=-1, metavar="[INPUT]...", callback=_resolve_inputs)
model_argument = click.argument("model_path", metavar="MODEL")
model_output_option = create_single_value_option(
    "-o", "--output", required=True, metavar="MODEL", help="The model file to write."
)
text_output_option = create_single_value_option(
    "-o",
    "--output",
    metavar="FILE",
    help="Where to write; gzipped if it ends in .gz. Default: standard output.",
)
json_flag = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
report_option = create_single_value_option(
    "--report", "report_path", metavar="FILE.html", help="Also write a page with charts."
)


def _enable_debug_log(_: click.Context, __: click.Parameter, is_verbose: bool) -> None:
    if not is_verbose:
        return
    logger = logging.getLogger("streamlearn")
    logger.setLevel(logging.DEBUG)
    if sys.stderr.isatty():  # a message would otherwise be appended to the progress bar
        for handler in logger.handlers:
            handler.setFormatter(logging.Formatter(f"{ERASE_LINE}%(message)s"))


verbose_flag = click.option(
    "-v",
    "--verbose",
    is_flag=True,
    expose_value=False,
    callback=_enable_debug_log,
    help="Log the plan, each retry and each stage's time.",
)


def print_status(lines: Iterable[str], quiet: bool = False) -> None:
    """Print `lines` to standard error, unless `quiet`."""
    for text in () if quiet else lines:
        click.echo(_escape_control_characters(text), err=True)


def print_result(result: dict[str, Any], lines: Iterable[str], as_json: bool) -> None:
    """Print to standard output: `result` as JSON if `as_json`, and otherwise `lines`."""
    with open_output(None):  # names standard output if a write fails
        if as_json:
            click.echo(json.dumps(convert_to_json_types(result)))
        else:
            for text in lines:
                click.echo(_escape_control_characters(text))


def _escape_control_characters(text: str) -> str:
    """Return `text` with non-printable characters escaped, except newlines.

    Values from a file must not reach the terminal as control codes.
    """
    return "".join(
        character if character.isprintable() or character == "\n" else repr(character)[1:-1]
        for character in text
    )


def install_signal_handlers(cancellation: CancellationToken | None = None) -> None:
    """Install SIGINT and SIGTERM handlers that raise KeyboardInterrupt.

    If `cancellation` is given, the first signal cancels that token instead.
    """

    def handle_signal(signal_number: int, _: FrameType | None) -> None:
        received_signals.append(signal_number)
        if cancellation is None or len(received_signals) > 1:
            raise KeyboardInterrupt
        cancellation.cancel()

    for signal_number in (signal.SIGINT, signal.SIGTERM):
        # A shell's background job ignores Ctrl-C, and must continue to.
        if cancellation or signal.getsignal(signal_number) != signal.SIG_IGN:
            signal.signal(signal_number, handle_signal)


def get_interrupt_exit_status() -> int:
    """Return 128 plus the number of the last signal, as a shell does."""
    return 128 + (received_signals[-1] if received_signals else signal.SIGINT)
