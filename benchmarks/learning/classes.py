"""The benchmark's classes. Each is two moves of a jointed figure or of a pair of objects.

They come in families of four: an action, its two moves in the other order, the action in another rhythm, and
the action with another relation between the parts or with another shape. A family stays in one split.
An unseen class is a new combination of moves, and the training classes have 11 of the 12 moves.
"""

from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

# Neighbours in these lists move the same parts equally far, in another relation to each other.
MOVES = {
    "figure": (
        ("raises both arms", "tilts its arms"),
        ("lifts an arm and its leg", "lifts an arm and the other leg"),
        ("spreads its legs", "swings both legs"),
    ),
    "pair": (
        ("meets", "follows"),
        ("steps aside together", "steps aside apart"),
        ("turns together", "turns against each other"),
    ),
}
RHYTHMS = ("smoothly", "with a repeat", "with holds")
SHAPES = {"figure": ("holding balls", "wearing a skirt"), "pair": ("of crosses", "of rings")}
SPLITS = ("train",) * 6 + ("val",) * 2 + ("test",) * 2
"""The split of each family of an actor."""


@dataclass(frozen=True)
class Action:
    actor: str
    first: str
    second: str
    rhythm: str
    shape: str = ""

    @property
    def name(self) -> str:
        return "_".join(f"a {self.actor} {self.shape} {self.first} then {self.second} {self.rhythm}".split())


def actions() -> dict[Action, str]:
    """Return the 80 classes, each with its split."""
    rng, found = np.random.default_rng(0), {}
    for actor, twins in MOVES.items():
        twin = {move: other for pair in twins for move, other in (pair, pair[::-1])}
        bases = [(a, b) for a, b in combinations(twin, 2) if twin[a] != b]
        for number, (split, index) in enumerate(zip(SPLITS, rng.permutation(len(bases)), strict=False)):
            while True:
                first, second = (bases[index][i] for i in rng.permutation(2))
                rhythm, other_rhythm = (RHYTHMS[i] for i in rng.permutation(len(RHYTHMS))[:2])
                base = Action(actor, first, second, rhythm)
                family = (
                    base,
                    replace(base, first=second, second=first),
                    replace(base, rhythm=other_rhythm),
                    replace(base, shape=SHAPES[actor][number // 2 % 2])
                    if number % 2
                    else replace(base, first=twin[first]),
                )
                if not found.keys() & family:
                    break
            found |= dict.fromkeys(family, split)
    return found


def extents(action: Action, frames: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """How far each move has gone in each frame (F,), from 0 to 1. A move goes out and comes back."""
    beats = [action.first] * (2 if action.rhythm == "with a repeat" else 1) + [action.second]
    duration = rng.uniform(0.7, 1)
    edges = np.cumsum([0, *rng.uniform(0.75, 1.25, len(beats))])
    edges = rng.uniform(0, 1 - duration) + duration * edges / edges[-1]
    found = {move: np.zeros(frames) for move in beats}
    for move, start, end in zip(beats, edges, edges[1:], strict=False):
        bump = np.sin(np.pi * ((np.linspace(0, 1, frames) - start) / (end - start)).clip(0, 1))
        found[move] += rng.uniform(0.8, 1.15) * (
            (2 * bump).clip(0, 1) if action.rhythm == "with holds" else bump**2
        )
    return found
