"""How much work the benchmark does."""

from dataclasses import dataclass, replace


@dataclass(frozen=True, kw_only=True)
class Sizes:
    """The defaults are those of a full run on a CPU."""

    real_models: bool = True
    """False shrinks DINOv2 and CLIP. CoTracker always has its real size."""
    width: int = 768
    points: int = 256
    clip_frames: int = 90
    """Of a generated clip, at 30 a second. Several clips have from half to one and a half times as many."""
    clips: int = 1
    lite_clips: int = 240
    queries: int = 1
    """Of each class in a training episode, which is 5-way 1-shot."""
    warm_up: int = 0
    """Steps or episodes that both sides make before those that are timed."""
    timed: int = 2
    """The steps that are compared. The very first, which sets up memory and kernels, is timed apart."""
    baseline_episodes: int = 3
    """The test episodes that the baseline's time is extrapolated from."""
    test_videos: int = 1292
    episodes: int = 10_000
    matrix: int = 2048
    """The side of the product that measures the machine's rate."""
    long_seconds: int = 600
    long_height: int = 1080
    many_classes: int = 200

    @property
    def step_videos(self) -> int:
        return 5 * (1 + self.queries)


CPU = Sizes()
GPU = Sizes(clips=96, lite_clips=2000, queries=6, warm_up=5, timed=20, baseline_episodes=20, matrix=8192)
QUICK = replace(
    CPU,
    real_models=False,
    width=384,
    points=16,
    clip_frames=24,
    lite_clips=4,
    baseline_episodes=1,
    test_videos=60,
    episodes=50,
    matrix=256,
    long_seconds=20,
    long_height=180,
    many_classes=25,
)
