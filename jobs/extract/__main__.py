"""`python -m fsar.jobs.extract` is `fsar extract`, for `ray job submit`."""

from fsar.jobs.commands.extract import extract_command

if __name__ == "__main__":
    extract_command()
