"""The `trokens` training step and the test episodes, beside the baseline's."""

from collections.abc import Iterator

from benchmarks.speed.bench import Bench, Measured
from benchmarks.speed.rows import Row, Target, cost


def our_steps(
    bench: Bench, method: str = "trokens", precision: str = "auto", *, stream: bool = False
) -> Measured:
    """A GPU keeps the features unless told to `stream`, as in a real run. A CPU always streams them."""
    stream = stream or not bench.on_gpu
    return bench.side(
        "training.steps", cache=bench.paper_cache(), method=method, precision=precision, stream=stream
    )


def our_evaluation(bench: Bench) -> Measured:
    return bench.side("training.evaluation", cache=bench.paper_cache(), run=our_steps(bench)["run"])


def _theirs(bench: Bench, tuned: bool) -> Measured:
    return bench.baseline("step_and_episode", tuned=tuned, models=bench.models("paper"))


def step(bench: Bench) -> Iterator[Row]:
    usual, videos = our_steps(bench), bench.sizes.step_videos
    sides = [usual] if usual["precision"] == "float32" else [usual, our_steps(bench, precision="float32")]
    for own in sides:
        yield bench.floor(f"`trokens` step, {videos} videos", own["seconds"], own["flops"], own["precision"])
    for suffix, tuned in bench.allocators().items():
        other = _theirs(bench, tuned)
        for own in sides:
            default = " (the default)" if own is usual else ""
            yield Row(
                table="training",
                name=f"`trokens` step, {videos} videos, {own['precision']}{default}{suffix}",
                ours=cost(own["seconds"], own["peak"]),
                other=cost(other["step"], other["peak"]),
                value=other["step"] / own["seconds"],
                unit="×",
                target=None if tuned else Target("≥", 10),
                note=f"the very first step: {cost(own['first'])} against {cost(other['first'])}",
            )


def evaluation(bench: Bench) -> Iterator[Row]:
    own, sizes = our_evaluation(bench), bench.sizes
    name = f"`trokens` embedding, {sizes.test_videos:,} videos"
    yield bench.floor(name, own["embedding"], own["flops"], our_steps(bench)["precision"])
    for suffix, tuned in bench.allocators().items():
        episode = _theirs(bench, tuned)["episode"]
        yield Row(
            table="training",
            name=f"{sizes.episodes:,} test episodes on {sizes.test_videos:,} videos{suffix}",
            ours=cost(own["seconds"], own["peak"]),
            other=f"{cost(episode * sizes.episodes)} (extrapolated)",
            value=episode * sizes.episodes / own["seconds"],
            unit="×",
            target=None if tuned else Target("≥", 500),
            note=f"from {sizes.baseline_episodes} of its episodes at {cost(episode)}",
        )
