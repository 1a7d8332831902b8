"""The `fsar` program. `fsar-train` is its `train` command."""

import click

from fsar.jobs.commands.demo import demo_command
from fsar.jobs.commands.detect import detect_command
from fsar.jobs.commands.drop import drop_command
from fsar.jobs.commands.evaluate import compare, evaluate
from fsar.jobs.commands.extract import extract_command
from fsar.jobs.commands.fit import fit_command
from fsar.jobs.commands.info import info_command
from fsar.jobs.commands.predict import predict_command
from fsar.jobs.commands.report import report_command
from fsar.jobs.commands.show import show_command
from fsar.jobs.commands.sweep import sweep
from fsar.jobs.commands.train import train
from fsar.jobs.commands.transfer import export_command, import_command
from fsar.jobs.commands.verify import verify_command


@click.group(
    commands=[
        demo_command,
        extract_command,
        train,
        evaluate,
        compare,
        sweep,
        fit_command,
        predict_command,
        detect_command,
        info_command,
        verify_command,
        drop_command,
        export_command,
        import_command,
        show_command,
        report_command,
    ],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="fsar")
def main() -> None:
    """Recognise actions in video from a few examples."""
