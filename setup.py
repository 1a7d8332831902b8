"""Refuse to build an empty package; setup.cfg holds everything else."""

from pathlib import Path

from setuptools import setup

if not Path("fsar/stores").is_dir():
    raise SystemExit(
        "fsar/pipeline, fsar/train, fsar/stores and fsar/jobs must be symbolic links, but this copy has "
        "plain files. Clone again with `git clone -c core.symlinks=true`, or install from a wheel."
    )
setup()
