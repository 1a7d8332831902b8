import csv

import numpy as np
import pytest

from benchmarks.detection.recordings import hmdb_task, weizmann_task, write_recording
from fsar.pipeline.video.decode import decode
from fsar.stores.listing import Source
from tests.factories.videos import write_video

TEST_CLASSES = {"kick_ball", "pick", "pour", "run", "sit"}


@pytest.mark.parametrize("split", ["dev", "test"])
@pytest.mark.parametrize(("name", "draw"), [("hmdb-mini", hmdb_task), ("weizmann", weizmann_task)])
def test_the_recording_shares_no_source_with_the_examples(shared, name, draw, split):
    def sources(clips):
        return {clip.stem.split(f"_{clip.parent.name}_")[0] for clip in clips}

    task = draw(shared / "data" / name, split, 1)
    examples = [clip for clips in task.examples.values() for clip in clips]
    shown = [(label, clip) for label, clips in task.stretches for clip in clips]

    assert [len(clips) for clips in task.examples.values()] == [5] * 5
    assert sources(examples).isdisjoint(sources(clip for _, clip in shown))
    assert all(
        label == (clip.parent.name if clip.parent.name in task.examples else None) for label, clip in shown
    )
    assert np.mean([label is None for label, _ in shown]) == pytest.approx(1 / 3, abs=0.03)
    if name == "hmdb-mini":
        assert TEST_CLASSES & {clip.parent.name for _, clip in shown} == (
            TEST_CLASSES if split == "test" else set()
        )


def test_a_boundary_is_the_middle_of_its_cross_fade(tmp_path):
    black, white = (
        write_video(tmp_path / f"{x}.mp4", np.full((25, 32, 32, 3), x, np.uint8)) for x in (0, 240)
    )
    write_recording([("dark", [black, black]), (None, [white])], video := tmp_path / "joined.mp4")

    with video.with_suffix(".csv").open(encoding="utf-8-sig") as file:
        rows = [(row["label"], float(row["start"]), float(row["end"])) for row in csv.DictReader(file)]
    assert rows == [("dark", 0, 1.64), ("none", 1.64, 2.52)]
    greys = decode(Source(str(video)), fps=25).frames.mean((1, 2, 3))
    assert greys[37:45] == pytest.approx([0, 20, 60, 100, 140, 180, 220, 240], abs=6)
