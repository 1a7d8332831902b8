"""The targets that are set for one H100, from the other sections' measurements."""

from collections.abc import Iterator

from benchmarks.speed.bench import Bench
from benchmarks.speed.rows import Row, Target, cost
from benchmarks.speed.sections import extraction, training

VIDEOS, VALIDATION_VIDEOS = 6766, 1194
"""Of HMDB51."""


def targets(bench: Bench) -> Iterator[Row | str]:
    if not bench.on_gpu:
        yield "Left out, since this run has no GPU: the three targets for one H100."
        return
    steps = training.our_steps(bench)
    name = f"`trokens` step, {bench.sizes.step_videos} videos"
    yield Row(table="h100", name=name, value=1000 * steps["seconds"], unit="ms", target=Target("≤", 40))
    if not bench.has_cotracker:
        yield extraction.NO_COTRACKER.format("extraction on an H100, and HMDB51 from videos to score")
        return
    own, other = extraction.ours(bench, "float32"), extraction.theirs(bench)
    yield Row(
        table="h100",
        name=f"A clip of {own['clips']}, tracker in float32",
        ours=cost(own["seconds"]),
        other=cost(other["seconds"]),
        value=other["seconds"] / own["seconds"],
        unit="×",
        target=Target("≥", 2),
    )
    test, recipe = training.our_evaluation(bench), steps["recipe"]
    embedded = (recipe["validations"] + 1) * VALIDATION_VIDEOS
    parts = {
        "extraction": own["whole"] + (VIDEOS - own["clips"]) * own["seconds"],
        "training": recipe["steps"] * steps["seconds"],
        "validation": embedded * test["embedding"] / bench.sizes.test_videos,
        "test": test["whole"],
    }
    yield Row(
        table="h100",
        name="HMDB51 from videos to score, with Trokens' recipe (extrapolated)",
        value=sum(parts.values()) / 60,
        unit="min",
        target=Target("≤", 30),
        note=", ".join(f"{part} {cost(seconds)}" for part, seconds in parts.items()),
    )
