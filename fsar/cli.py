"""The `fsar` and `fsar-train` programs."""

import click


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="fsar")
def main() -> None:
    """Recognise actions in video from a few examples."""
