"""`python -m benchmarks.precision`: the time and the accuracy of each precision of the encoders, on a CPU."""

from pathlib import Path
from tempfile import TemporaryDirectory

import click

import fsar
from benchmarks.speed.ours import time_extraction
from benchmarks.speed.workload import Workload
from fsar.jobs.tables import to_markdown
from fsar.pipeline.datasets.class_folders import HMDB51
from fsar.pipeline.settings import CHOICES


def real_sets(data: Path, split: str, scratch: Path) -> dict[str, list[str]]:
    """The words of `fsar extract` for one split of each set. Weizmann has none, and counts as `val`."""
    for folder in (data / "hmdb-mini").iterdir():
        if HMDB51.split_of.get(folder.name) == split:
            (scratch / folder.name).symlink_to(folder.absolute())
    folders = {"ssv2-tiny": f"ssv2-tiny/{split}"} | ({"weizmann": "weizmann"} if split == "val" else {})
    return {"hmdb-mini": ["hmdb51", f"--data={scratch}", "--allow-missing"]} | {
        name: ["folder", f"--data={data / folder}", f"--as-split={split}"] for name, folder in folders.items()
    }


@click.command(context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.argument("precisions", nargs=-1, type=click.Choice(CHOICES["precision"]))
@click.option(
    "--data",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    default="../shared/data",
    help="The folder that holds the sets.",
)
@click.option("--preset", default="lite", help="The features.")
@click.option("--split", type=click.Choice(["train", "val", "test"]), default="val", help="The classes.")
def main(precisions: list[str], data: Path, preset: str, split: str) -> None:
    """Extract real clips in each precision, and score the untrained `fused` on the same episodes."""
    with TemporaryDirectory() as scratch:
        load, rows = Workload(scratch=scratch, device="cpu"), []
        sets = real_sets(data, split, load.new_folder())
        for precision in precisions or CHOICES["precision"]:
            flags = [f"--preset={preset}", "--device=cpu", f"--precision={precision}"]
            seconds, clips, cells = 0, 0, []
            for words in sets.values():
                timed = time_extraction(load, words + flags, cache := str(load.new_folder() / "cache"))
                seconds, clips = seconds + timed["seconds"] * timed["clips"], clips + timed["clips"]
                scores = fsar.evaluate(None, cache, method="fused", split=split, shots=(1, 5))
                cells.append(" / ".join(f"{each.accuracy:.2f}" for each in scores))
            rows.append([precision, f"{seconds / clips:.2f} s", *cells])
            click.echo(" | ".join(rows[-1]), err=True)
    click.echo(to_markdown([f"{preset} in", "A clip", *sets], rows))


if __name__ == "__main__":
    main()
