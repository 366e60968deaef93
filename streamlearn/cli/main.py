"""The `streamlearn` command."""

import ctypes
import gc
import io
import logging
import os
import sys
from contextlib import suppress
from typing import NoReturn

import click

from streamlearn import __version__
from streamlearn.cli import convert, cv, evaluate, fit, inspect, predict, profile, serve, tune
from streamlearn.cli.common import (
    get_interrupt_exit_status,
    install_signal_handlers,
    print_status,
    received_signals,
)
from streamlearn.errors import StreamlearnError, UsageError

# Parameters of glibc's `mallopt`.
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_ARENA_MAX = -1, -3, -8


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, prog_name="streamlearn")
def main() -> None:
    """Turn a CSV of any length into a classifier or a regression model, in bounded memory.

    \b
      streamlearn fit train.csv.gz --label click -o click.model
      streamlearn predict click.model test.csv.gz --id id > predictions.csv

    For a command's options and an example, run `streamlearn COMMAND --help`.
    """


main.add_command(fit.run_fit_command)
main.add_command(predict.run_predict_command)
main.add_command(evaluate.run_evaluate_command)
main.add_command(cv.run_cv_command)
main.add_command(convert.run_convert_command)
main.add_command(inspect.run_inspect_command)
main.add_command(profile.run_profile_command)
main.add_command(tune.run_tune_command)
main.add_command(serve.run_serve_command)


def run() -> NoReturn:
    _configure_process()
    install_signal_handlers()
    logger = logging.getLogger("streamlearn")
    logger.setLevel(logging.WARNING if "--quiet" in sys.argv else logging.INFO)
    logger.addHandler(logging.StreamHandler())
    status = _invoke_command()
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, AttributeError):
            stream.flush()
    os._exit(status)  # numba's teardown takes longer than a small job


def _invoke_command() -> int:
    """Run the command in `sys.argv`, report any error, and return the exit status."""
    try:
        with main.make_context("streamlearn", sys.argv[1:] or ["--help"]) as context:
            main.invoke(context)
    except click.exceptions.Exit as exit_request:
        return exit_request.exit_code
    except BrokenPipeError:
        return 0
    except KeyboardInterrupt:
        return _report_error("interrupted.", get_interrupt_exit_status())
    except click.ClickException as error:
        return _report_error(f"{error.format_message()} See --help.", status=2)
    except StreamlearnError as error:
        return _report_error(str(error), status=2 if isinstance(error, UsageError) else 1)
    except MemoryError:
        return _report_error(
            "out of memory.\nTrain with fewer --bits, or fewer --threads.", status=1
        )
    except OSError as error:
        return _report_error(
            f"{error.filename or 'input or output'}: {error.strerror or error}.", status=1
        )
    except Exception as error:
        if sys.flags.dev_mode:
            raise
        return _report_error(f"unexpected {error!r}.\nSet PYTHONDEVMODE=1 to see where.", status=1)
    return 0


def _report_error(message: str, status: int) -> int:
    with suppress(OSError):
        print_status([f"error: {message}"])
    # A signal can abort a read or a query, which then raises an error other than KeyboardInterrupt.
    return get_interrupt_exit_status() if received_signals else status


def _configure_process() -> None:
    """Apply process-wide settings, which the library must not impose on its callers."""
    gc.set_threshold(200_000)  # importing numba makes many objects and no garbage
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its idle threads would busy-wait
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    if isinstance(sys.stdout, io.TextIOWrapper):  # on Windows, a pipe's encoding lacks most letters
        sys.stdout.reconfigure(errors="backslashreplace")
    with suppress(OSError, AttributeError):
        # Use one arena and retain freed pages: glibc would map and unmap each batch's buffers.
        for setting, value in (
            (M_ARENA_MAX, 1),
            (M_MMAP_THRESHOLD, 16 << 20),
            (M_TRIM_THRESHOLD, 64 << 20),
        ):
            ctypes.CDLL("libc.so.6").mallopt(setting, value)
    if "--cluster" not in " ".join(sys.argv):
        sys.meta_path.insert(0, _ImportBlocker())


class _ImportBlocker:
    """An import hook that blocks pandas and scipy.

    Arrow and numba import them if they are installed, which doubles the startup time.
    """

    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if name in ("pandas", "scipy"):
            raise ModuleNotFoundError(
                f"the streamlearn command blocks the import of {name}", name=name
            )
