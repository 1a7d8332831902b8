"""The `fsar` and `fsar-train` programs."""

import click

from fsar.jobs.commands.extract import extract_command
from fsar.jobs.commands.info import info_command
from fsar.jobs.commands.predict import predict_command
from fsar.jobs.commands.report import report_command
from fsar.jobs.commands.show import show_command
from fsar.jobs.commands.transfer import export_command, import_command
from fsar.jobs.commands.verify import verify_command


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="fsar")
def main() -> None:
    """Recognise actions in video from a few examples."""


for command in (
    extract_command,
    predict_command,
    show_command,
    report_command,
    info_command,
    verify_command,
    export_command,
    import_command,
):
    main.add_command(command)
