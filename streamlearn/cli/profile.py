from typing import Any

import click

from streamlearn.cli import common
from streamlearn.cli.help import Command
from streamlearn.options import ProfileOptions


@click.command(
    "profile",
    cls=Command,
    common_options=["label", "report_path", "as_json"],
    example="train.csv.gz --label click",
)
@common.inputs_argument
@common.json_flag
@common.report_option
@common.add_options(ProfileOptions)
def run_profile_command(
    inputs: list[str], as_json: bool, report_path: str | None, **option_values: Any
) -> None:
    """Show what is in the data, and which columns may leak the label."""
    options = ProfileOptions.parse(option_values)
    from streamlearn.reports.profile import compute_profile, format_profile
    from streamlearn.runtime.files import check_output
    from streamlearn.runtime.progress import Progress

    if report_path:
        from streamlearn.reports.profile_page import write_profile_page

        check_output(report_path, [*inputs, *options.joined_files])
    profile = compute_profile(inputs, options, Progress(is_shown=not options.quiet))
    common.print_result(profile.statistics, format_profile(profile.statistics), as_json)
    if report_path:
        write_profile_page(report_path, profile)
