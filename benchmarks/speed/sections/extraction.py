"""Extraction: `paper` beside the baseline, `lite` beside its backbones, and each stage beside its floor."""

from collections.abc import Iterator

from benchmarks.speed.bench import Bench, Measured
from benchmarks.speed.rows import Row, Target, cost

SPEED_UP = {"float32": 3, "bfloat16": 6}
"""By the tracker's precision."""
NO_COTRACKER = "Left out, since the cotracker package is not installed (`pip install '.[cotracker]'`): {}."


def ours(bench: Bench, precision: str) -> Measured:
    flags = [*bench.flags("paper"), "--tracker-weights", _weights(bench), "--tracker-precision", precision]
    return bench.side("extraction.command", data=_clips(bench), flags=flags)


def theirs(bench: Bench, *, tuned: bool = False) -> Measured:
    models = bench.models("paper")
    return bench.baseline("extract", tuned=tuned, data=_clips(bench), models=models, tracker=_weights(bench))


def paper(bench: Bench) -> Iterator[Row | str]:
    if not bench.has_cotracker:
        yield NO_COTRACKER.format("`paper` extraction, its memory, and the tracks' parity")
        return
    yield Row(
        table="extraction",
        name="Peak memory, tracker in float32",
        value=ours(bench, "float32")["peak"] / 1e9,
        unit="GB",
        target=None if bench.on_gpu else Target("≤", 3),
        note="the whole command, with its decoders",
    )
    for suffix, tuned in bench.allocators().items():
        other = theirs(bench, tuned=tuned)
        for precision, factor in SPEED_UP.items():
            own = ours(bench, precision)
            yield Row(
                table="extraction",
                name=f"A clip, tracker in {precision}{suffix}",
                ours=cost(own["seconds"], own["peak"]),
                other=cost(other["seconds"], other["peak"]),
                value=other["seconds"] / own["seconds"],
                unit="×",
                target=None if tuned or bench.on_gpu else Target("≥", factor),
                note=f"{bench.sizes.points} points against {other['points']}; with start-up "
                f"{cost(own['whole'])} against {cost(other['whole'])}",
            )
    yield from _parity(bench)


def _parity(bench: Bench) -> Iterator[Row]:
    other = theirs(bench)
    same = bench.side("extraction.parity", recorded=other["recorded"], tracker=_weights(bench))
    yield Row(
        table="extraction",
        name="Tracked frames that are not the baseline's",
        value=same["other_frames"],
        unit="",
        target=Target("≤", 0),
        note=f"{same['frames']} frames against {other['frames']}",
    )
    yield Row(
        table="extraction",
        name="Farthest track from the predictor's, same queries",
        value=same["distance"],
        unit="px",
        target=Target("≤", 0.05),
        note=f"the points move up to {same['travel']:.1f} px; visibility agrees in {same['agreement']:.2%}",
    )
    yield Row(
        table="extraction",
        name="The tracker alone, same queries, float32",
        ours=cost(same["seconds"]),
        other=cost(other["tracker_seconds"]),
        value=other["tracker_seconds"] / same["seconds"],
        unit="×",
    )


def lite(bench: Bench) -> Iterator[Row]:
    data = bench.data or bench.side("inputs.clips", name="lite", count=bench.sizes.lite_clips)["folder"]
    own = bench.side("extraction.command", data=data, flags=bench.flags("lite"))
    bare = bench.side("floors.bare_backbones", models=bench.models("lite"))["seconds"]
    for name, seconds, target in (
        ("the whole command", own["whole"] / own["clips"], Target("≤", 1.3)),
        ("without start-up", own["seconds"], None),
    ):
        yield Row(
            table="extraction",
            name=f"`lite`, a clip of {own['clips']}: {name}",
            ours=cost(seconds, own["peak"]),
            other=cost(bare),
            value=seconds / bare,
            unit="×",
            target=target,
            note="as a multiple of its two backbones' bare forward passes",
        )


def floors(bench: Bench) -> Iterator[Row | str]:
    stages = list(bench.side("floors.backbones", models=bench.models("paper"))["stages"])
    if bench.has_cotracker:
        stages += bench.side("floors.cotracker", tracker=_weights(bench))["stages"]
    else:
        yield NO_COTRACKER.format("the tracker against its floor")
    for stage in stages:
        yield bench.floor(**stage)


def _weights(bench: Bench) -> str:
    return str(bench.side("inputs.cotracker")["file"])


def _clips(bench: Bench) -> str:
    return str(bench.side("inputs.clips", name="paper", count=bench.sizes.clips, video=bench.video)["folder"])
