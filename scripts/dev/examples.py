"""Run the examples of Markdown pages, and update the output that the pages show.

A `sh` or `python` block must succeed. A `console` block has commands after "$ ", each followed by
its output. In that output, a line of "..." matches any number of lines.
"""

import argparse
import contextlib
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

SCRIPTS_DIRECTORY = Path(__file__).resolve().parents[1]
sys.path.append(str(SCRIPTS_DIRECTORY))

import make_avazu  # noqa: E402
import make_hotel  # noqa: E402

BLOCK_PATTERN = re.compile(r"^```(sh|python|console)\n(.*?)^```", re.DOTALL | re.MULTILINE)
STEP_PATTERN = re.compile(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)
NUMBER_PATTERN = re.compile(r"[-+]?\d+(?:,\d{3})*(?:\.\d+)?")
BASH = ["bash", "-eo", "pipefail", "-c"]
DOCUMENTED_PORT = "8000"


def refresh_page(page: str) -> str:
    """Return `page` with the current output of its commands, which run in the working directory."""
    make_avazu.generate_files(Path(), 12_000)
    make_hotel.generate_files(Path(), 3000)
    Path("scripts").symlink_to(SCRIPTS_DIRECTORY)
    with contextlib.ExitStack() as servers:
        return BLOCK_PATTERN.sub(ExampleRunner(servers).run_block, page)


class ExampleRunner:
    """Runs commands in order. A server gets a free port instead of DOCUMENTED_PORT."""

    def __init__(self, servers: contextlib.ExitStack) -> None:
        self.servers = servers
        self.port = "0"

    def run_block(self, block: re.Match[str]) -> str:
        language, code = block.groups()
        if language == "console":
            return f"```console\n{STEP_PATTERN.sub(self._run_step, code)}```"
        _run_process([*BASH, code] if language == "sh" else [sys.executable, "-c", code])
        return block[0]

    def _run_step(self, step: re.Match[str]) -> str:
        command, documented_output = step.groups()
        if command.endswith("&"):
            output = self._start_server(command.removesuffix("&").replace(DOCUMENTED_PORT, "0"))
        else:
            local_command = command.replace(f":{DOCUMENTED_PORT}", f":{self.port}")
            output = _run_process(
                [*BASH, local_command], should_fail=documented_output.startswith("error:")
            )
        return f"$ {command}\n{_trim_output(output, documented_output)}"

    def _start_server(self, command: str) -> str:
        server = self.servers.enter_context(_start_process([*BASH, f"exec {command}"]))
        self.servers.callback(server.terminate)
        assert server.stdout
        for text_line in server.stdout:
            if address := re.search(r"127\.0\.0\.1:(\d+)", text_line):
                self.port = address[1]
                return text_line.replace(f":{self.port}", f":{DOCUMENTED_PORT}")
        raise RuntimeError(f"{command} ended without serving")


def _start_process(arguments: list[str]) -> subprocess.Popen[str]:
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    return subprocess.Popen(
        arguments,
        env=os.environ | {"PATH": path, "no_proxy": "127.0.0.1"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def _run_process(arguments: list[str], should_fail: bool = False) -> str:
    with _start_process(arguments) as process:
        output, _ = process.communicate()
    if bool(process.returncode) != should_fail:
        raise RuntimeError(f"{arguments[-1]}\nended with {process.returncode}:\n{output}")
    return "".join(
        f"{text_line}\n"
        for text_line in output.splitlines()
        if not text_line.startswith("Compiling")
    )


def get_line_pattern(text_line: str) -> list[str]:
    """Return the tokens of `text_line`, with each number replaced by a placeholder."""
    return NUMBER_PATTERN.sub("#", text_line).split()


def _trim_output(output: str, documented_output: str) -> str:
    """Return the lines of `output` that match `documented_output`, or all if one has no match."""
    lines, retained_lines, is_skipping = output.splitlines(), [], False
    for expected_line in documented_output.splitlines():
        if expected_line == "...":
            retained_lines.append(expected_line)
        else:
            while (
                is_skipping
                and lines
                and get_line_pattern(lines[0]) != get_line_pattern(expected_line)
            ):
                lines.pop(0)
            if not lines or get_line_pattern(lines[0]) != get_line_pattern(expected_line):
                return output
            retained_lines.append(lines.pop(0))
        is_skipping = expected_line == "..."
    if lines and not is_skipping:
        return output
    return "".join(f"{text_line}\n" for text_line in retained_lines)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pages", type=Path, nargs="+", help="Markdown files to rewrite")
    for file in parser.parse_args().pages:
        text = file.read_text()
        with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
            text = refresh_page(text)
        file.write_text(text)
