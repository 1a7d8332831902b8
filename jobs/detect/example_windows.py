"""Pick the window and the smoothing from the examples, and fit a scorer on windows that are cut from them.

A clip's speeds and stages depend on its length. Beside a long example, a window of the same action would
therefore look like none of the classes.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from fsar.jobs.detect.smoothing import Smoothing
from fsar.jobs.predict.batches import usable_batches
from fsar.jobs.predict.feature_cache import SupportFeatureCache
from fsar.jobs.predict.features import VideoFeatureExtractor
from fsar.jobs.predict.fitting import Fit
from fsar.jobs.predict.ranges import Example, evenly, typical_seconds
from fsar.jobs.predict.scorer import Scorer
from fsar.jobs.predict.support import NONE
from fsar.jobs.predict.windows import Windows
from fsar.progress import Reporter
from fsar.stores.listing import Source, Video

SHORT, USUAL = Windows(window=1.3, stride=0.3), Windows(window=2.2, stride=0.6)
"""There are only two, so that other examples nearly always find the windows that were kept before."""
SHORT_BELOW = 3.0
"""The short window is used if the typical example has fewer seconds."""
CHANGE_COST, MAX_CHANGE_COST = 0.15, 1.0
"""A change of label costs this share of the typical example's length, up to this many seconds."""
REACH = 0.3
"""The share of a window by which a class is widened, if all of the examples show the same scene."""
WHOLE_BELOW = 1.3
"""An example is not cut unless it is this many windows long."""
WINDOWS_A_CLIP = 2
"""A clip of a class shows one action. A long stretch of none shows many, so each of its examples is kept."""


def pick_windows(durations: Sequence[float]) -> Windows:
    return SHORT if typical_seconds(durations, SHORT_BELOW) < SHORT_BELOW else USUAL


def pick_smoothing(durations: Sequence[float], scorer: Scorer) -> Smoothing:
    """Where the classes look different, a window matches a class that fills half of it.

    Where they share one scene, only motion tells them apart, and the class must fill nearly all of the
    window. Segments would then begin late and end early, so the evidence is widened.
    """
    state, variety = scorer.rule.state, 1.0
    if {"scene", "spread"} <= state.keys():
        scenes, labels, spread = state["scene"].float(), state["labels"], state["spread"].float().mean()
        variety = float((1 - scenes @ scenes.T)[labels[:, None] != labels].mean() / spread.clamp_min(1e-4))
    reach = REACH * pick_windows(durations).window * float(np.clip(1 - variety, 0, 1))
    return Smoothing(min(CHANGE_COST * typical_seconds(durations, SHORT_BELOW), MAX_CHANGE_COST), reach)


def fit_windows(fit: Fit, features: VideoFeatureExtractor, reporter: Reporter) -> Scorer:
    """Return the scorer for windows. It is the scorer for clips if no example is cut."""
    seconds = pick_windows(fit.durations).window
    by_clip: defaultdict[Video, list[tuple[int, Source]]] = defaultdict(list)
    for index, example in enumerate(fit.examples):
        by_clip[example.clip] += [(index, source) for source in _windows(example, seconds)]
    of_none = Counter(each.clip for each in fit.examples if each.clip.label == NONE)
    chosen = (x for clip, own in by_clip.items() for x in evenly(own, max(WINDOWS_A_CLIP, of_none[clip])))
    indices, sources = zip(*chosen, strict=True)
    if [*sources] == [each.source for each in fit.examples]:
        return fit.scorer
    support_set = fit.support_set.empty()
    label_of = {name: label for label, name in enumerate([*fit.scorer.classes, NONE])}
    results = SupportFeatureCache(features).extract(sources)
    with usable_batches(reporter, "Windows of the support", results, len(sources), None) as batches:
        for places, batch in batches:
            support_set.add(batch, [label_of[fit.examples[indices[place]].clip.label] for place in places])
    return support_set.finish([fit.support_set.recordings[index] for index in indices])


def _windows(example: Example, seconds: float) -> Iterator[Source]:
    """Spread windows over an example. They overlap by about half at most."""
    total = example.seconds or 0
    if total < WHOLE_BELOW * seconds:
        yield example.source
        return
    count = min(round(2 * total / seconds - 1), WINDOWS_A_CLIP)
    for share in (np.arange(count) + 0.5) / count:
        start = round(float(example.source.interval[0] + share * (total - seconds)), 3)
        yield replace(example.source, start=start, end=round(start + seconds, 3))
