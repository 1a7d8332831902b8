"""Embed a support set's examples, and make the scorer from them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import torch

from fsar.errors import FsarError, UsageError
from fsar.jobs.predict.batches import OnError, usable_batches
from fsar.jobs.predict.feature_cache import SupportFeatureCache
from fsar.jobs.predict.features import VideoFeatureExtractor
from fsar.jobs.predict.names import NEUTRAL_PROMPT, are_placeholders
from fsar.jobs.predict.ranges import Example, choose_examples
from fsar.jobs.predict.results import LeaveOneOut, Prediction
from fsar.jobs.predict.scorer import Scorer
from fsar.jobs.predict.support import NONE, SupportListing
from fsar.jobs.predict.support_set import SupportSet
from fsar.pipeline.video.isolated import IsolatedDecoder
from fsar.progress import Reporter
from fsar.stores.groups import recordings
from fsar.stores.manifest import Row
from fsar.train.data.near_copies import mean_embeddings, near_copies
from fsar.train.heads.base import Head
from fsar.train.heads.clip_zero_shot import ClipZeroShot
from fsar.train.heads.fused.head import Fused
from fsar.train.machine import Machine


@dataclass(frozen=True)
class Fit:
    scorer: Scorer
    durations: list[float]
    support_set: SupportSet
    examples: Sequence[Example]
    """In the support set's order."""
    hashes: Sequence[str]
    """Of each example's whole video, as it was embedded."""

    def require_unchanged(self, features: VideoFeatureExtractor) -> None:
        """Call this before the examples are read again."""
        feature_cache = SupportFeatureCache(features)
        for example, before in zip(self.examples, self.hashes, strict=True):
            if feature_cache.file_hash(replace(example.source)) != before:  # a copy hashes an array again
                raise FsarError(
                    f"The example {example.source.path} has changed or gone since `fit`. Keep the examples "
                    "until the first call of `save`, `detect` or `stream`, which reads them again."
                )

    def leave_one_out(self, *, always_label: bool) -> LeaveOneOut:
        classes, support_set = self.scorer.classes, self.support_set
        answers: dict[int, Prediction] = {}
        for clips, scores in support_set.leave_one_out(always_label=always_label):
            found = scores.predictions(classes, [self.examples[clip].source for clip in clips])
            answers.update(zip(clips, found, strict=True))
        tested = {
            clip: label for clip in sorted(answers) if (label := self.examples[clip].clip.label) != NONE
        }
        return LeaveOneOut(
            predictions=[(label, answers[clip]) for clip, label in tested.items()],
            untested=sorted({*classes} - {*tested.values()}),
            recordings=[support_set.recordings[clip] for clip in tested],
            unrelated=[answers[clip] for clip in sorted(answers) if clip not in tested],
        )


def fit_examples(
    listing: SupportListing,
    head: Head,
    machine: Machine,
    features: VideoFeatureExtractor,
    *,
    text: bool,
    reporter: Reporter,
    on_error: OnError | None,
) -> Fit:
    feature_cache = SupportFeatureCache(features)
    support_set = _new_support_set(head, machine, listing.prompts, feature_cache, reporter, text)
    with IsolatedDecoder(fps=features.spec.fps) as decoder:
        examples, durations, from_gaps = choose_examples(
            listing, partial(feature_cache.seconds, decoder=decoder)
        )
    if listing.complete:
        advice = "" if from_gaps else " Its gaps must be longer than a typical example."
        reporter.say(f"The unlabelled time of --complete gave {from_gaps} example(s) of {NONE}.{advice}")
    if len({each.clip.label for each in examples}) < 2:
        raise FsarError(
            "There is only one class, and the unlabelled time has no gap as long as its examples. Add a "
            f"class called {NONE}, with clips of anything else."
        )
    label_of = {name: label for label, name in enumerate([*listing.prompts, NONE])}
    results = feature_cache.extract([each.source for each in examples])
    embeddings = []
    usable: list[Example] = []
    with usable_batches(reporter, "Support", results, len(examples), on_error) as batches:
        for indices, batch in batches:
            support_set.add(batch, [label_of[examples[index].clip.label] for index in indices])
            embeddings += [mean_embeddings(clip) for clip in batch]
            usable += [examples[index] for index in indices]
    needed = {*listing.prompts} if len(listing.prompts) > 1 else {*label_of}
    if lost := sorted(needed - {each.clip.label for each in usable}):
        raise FsarError(
            f"The class {lost[0]!r} has no clip that can be read. Replace its clips, or remove the class."
        )
    rows = [
        Row(
            id=clip.id,
            label=label_of[clip.label],
            split="test",
            path=clip.source.path,
            start=clip.source.start,
            end=clip.source.end,
            file_digest=feature_cache.file_hash(clip.source),
            group=clip.group,
        )
        for clip in (each.clip for each in usable)
    ]
    copies = near_copies(embeddings, [row.label for row in rows])
    scorer = support_set.finish(recordings(rows, also=copies))
    return Fit(scorer, durations, support_set, usable, [row.file_digest for row in rows])


def _new_support_set(
    head: Head,
    machine: Machine,
    prompts: Mapping[str, str],
    feature_cache: SupportFeatureCache,
    reporter: Reporter,
    use_text: bool,
) -> SupportSet:
    """Start an empty support set. The class names are used unless turned off or placeholders."""
    classes, texts = list(prompts), list(prompts.values())
    reads_names = head.uses_class_names
    use_names = reads_names and use_text and not are_placeholders(texts)
    if isinstance(head, ClipZeroShot) and not use_names:
        raise UsageError(
            "clip-zero-shot uses the class names alone. Name each class after its action and leave out "
            "--no-text, or use another method."
        )
    if reads_names and use_text and not use_names:
        reporter.say(
            f"Class names such as {classes[0]!r} are not used. Naming each folder after its action, in "
            "English, usually helps."
        )
    text, rule_text = None, {}
    if use_names or (reads_names and not isinstance(head, Fused)):  # other heads need prompts
        text = torch.from_numpy(feature_cache.text(texts if use_names else [NEUTRAL_PROMPT] * len(texts)))
    if "frames" in head.reads(head.settings):
        rule_text["rival_text"] = feature_cache.rival_text()
        rule_text |= {"name_text": text[:, 0].float()} if use_names and text is not None else {}
    return SupportSet(head, machine, classes, text, rule_text)
