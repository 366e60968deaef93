"""A command's `--help`: its common options, then the others by topic, then an example."""

from collections.abc import Sequence
from dataclasses import fields
from typing import Any

import click

from streamlearn import options

OPTION_SECTIONS: dict[str, list[type[options.Options]]] = {
    "The label": [options.TargetOptions],
    "Columns": [options.ColumnOptions],
    "Time and groups": [options.SplitOptions],
    "Passes and validation": [options.ValidationOptions],
    "The model": [options.ModelOptions],
    "Hashing and crosses": [options.HashingOptions],
    "Continued training": [options.WarmStartOptions],
    "Reading and running": [options.InputOptions, options.DistributedOptions],
}


class Command(click.Command):
    """A click command whose help groups the options by topic and ends with an example.

    `common_options` are the parameters listed first, and `example` is a line of arguments.
    """

    def __init__(self, *, common_options: Sequence[str], example: str, **attributes: Any) -> None:
        super().__init__(**attributes)
        self.common_options = common_options
        self.example = example

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections = {"Common options": list(self.common_options)}
        for topic, options_classes in OPTION_SECTIONS.items():
            sections[topic] = [
                field.name for options_class in options_classes for field in fields(options_class)
            ]
        unlisted_records = {
            str(parameter.name): record
            for parameter in self.get_params(ctx)
            if isinstance(parameter, click.Option) and (record := parameter.get_help_record(ctx))
        }
        sections["Other options"] = list(unlisted_records)
        for heading, names in sections.items():
            records = [unlisted_records.pop(name) for name in names if name in unlisted_records]
            if records:
                with formatter.section(heading):
                    formatter.write_dl(records)

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Example"):
            formatter.write(f"  streamlearn {self.name} {self.example}\n")  # unwrapped, to copy
