"""The classifier behind `fsar predict`."""

from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor

from fsar.errors import FsarError, UsageError, VideoError
from fsar.jobs.extract.batch_runner import VideoFeatures
from fsar.jobs.predict.feature_cache import SupportFeatureCache
from fsar.jobs.predict.features import VideoFeatureExtractor, batched
from fsar.jobs.predict.names import NEUTRAL_PROMPT, are_placeholders
from fsar.jobs.predict.results import LeaveOneOut, Prediction, Scores
from fsar.jobs.predict.support import PathLike, Paths, find_support, path_list
from fsar.jobs.predict.support_set import SupportSet
from fsar.jobs.predict.windows import Windows
from fsar.pipeline.datasets import words
from fsar.pipeline.feature_spec import FeatureSpec
from fsar.pipeline.settings import FeatureSettings
from fsar.pipeline.video.isolated import IsolatedDecoder
from fsar.progress import Reporter
from fsar.stores.groups import recordings
from fsar.stores.listing import Source, Video
from fsar.stores.manifest import Row
from fsar.train.data.layer_choice import kind_of
from fsar.train.data.near_copies import mean_embeddings, near_copies
from fsar.train.heads.clip_zero_shot import ClipZeroShot
from fsar.train.heads.fused.head import Fused
from fsar.train.machine import Machine, MachineSettings
from fsar.train.model import new_head
from fsar.train.runs import Run, open_run
from fsar.train.settings.methods import MethodChoice
from fsar.train.settings.parsing import check_name, field_names
from fsar.train.settings.run_settings import resolve

OnError = Callable[[VideoError], object]

_BATCH_SIZE = 16


class Classifier:
    """Labels videos from a few examples of each class: `Classifier().fit("examples").predict("new.mp4")`.

    It uses the head and the feature settings of `run`, or without one the untrained `fused` on `preset`
    (`accurate` unless given). `method` names a head of your own, or one that needs no run. `features` are the
    flags of `fsar extract`, such as `dino="path/to/folder"`. With `text=False` the class names are not used.
    """

    def __init__(
        self,
        run: Run | PathLike | None = None,
        *,
        method: MethodChoice | None = None,
        preset: str | None = None,
        text: bool = True,
        device: str | None = None,
        progress: bool = False,
        **features: Any,
    ) -> None:
        for key in features:
            check_name(key, set(field_names(FeatureSettings)) - {"tracks_from", "views"}, "a feature setting")
        changes = {key: value for key, value in features.items() if value not in (None, ())}
        self._text, self.reporter = text, Reporter(progress)
        self._machine = Machine.pick(MachineSettings(device=device or "auto"))
        self._support_set: SupportSet | None = None
        run = None if run is None else open_run(run if isinstance(run, Run) else Path(run), method)
        if run is None:
            settings = resolve({} if method is None else {"method": method})
            if settings.head_class.needs_training:
                raise UsageError(
                    f"{settings.method} has to be trained first. Run `fsar train`, and name the run."
                )
            reads = settings.head_class.reads(settings.head)
            spec = FeatureSpec(settings=FeatureSettings.preset(preset or "accurate", **changes))
            self.features = VideoFeatureExtractor(spec, map(kind_of, reads), self._machine.device)
            self._head = new_head(settings, self.features.inputs(reads), self._machine)
            return
        if preset is not None:
            raise UsageError(f"The run {run.path} has its own feature settings. Leave out --preset.")
        self._head = run.head(self._machine.device)
        self.features = VideoFeatureExtractor.of_run(run, changes, self._machine.device)
        if not run.finished:
            self.reporter.say(f"{run.path} is unfinished; its best weights so far are used.")

    @property
    def classes(self) -> list[str]:
        """The class names, sorted as in every `Prediction.scores`."""
        return list(self._fitted.classes)

    @property
    def durations(self) -> list[float]:
        """The length of each example in seconds."""
        return list(self._durations)

    @property
    def digest(self) -> str:
        """A hash of all that the scores depend on."""
        return self._fitted.digest(self.features.records)

    def score(self, clips: Sequence[VideoFeatures]) -> Scores:
        """Score clips whose features are already computed, by `self.features` or in the same way."""
        return self._fitted.score(clips)

    def fit(self, support: PathLike | Mapping[str, Paths], *, on_error: OnError | None = None) -> Self:
        """Embed the examples: a folder with a subfolder for each class, or a dict of each class's clips.

        A clip is a video or a folder of frames. One that cannot be read raises `VideoError`. If
        `on_error` is given, it is called with the error instead, and the clip is left out.
        """
        return self.fit_clips(find_support(support), on_error)

    def fit_clips(self, clips: Sequence[Video], on_error: OnError | None) -> Self:
        """Like `fit`, but for clips that `find_support` has already listed."""
        names, sources = [clip.label for clip in clips], [clip.source for clip in clips]
        label_of = {name: label for label, name in enumerate(dict.fromkeys(names))}
        feature_cache = SupportFeatureCache(self.features)
        support_set = self._new_support_set(list(label_of), feature_cache)
        hashes = [feature_cache.content_hash(source) for source in sources]
        embeddings = []
        usable: list[int] = []
        with self._batches(
            "Support", feature_cache.extract(sources, hashes), len(sources), on_error
        ) as batches:
            for indices, batch in batches:
                support_set.add(batch, [label_of[names[index]] for index in indices])
                embeddings += [mean_embeddings(clip) for clip in batch]
                usable += indices
        if lost := sorted(label_of.keys() - {names[index] for index in usable}):
            raise FsarError(
                f"The class {lost[0]!r} has no clip that can be read. Replace its clips, or remove the class."
            )
        support_set.finish()
        self._support_set, self._mean_embeddings = support_set, embeddings
        self._durations = feature_cache.durations([sources[index] for index in usable])
        self._support_rows = [
            Row(
                id=path,
                label=label_of[names[index]],
                split="test",
                path=path,
                digest=hashes[index],
                group=clips[index].group,
            )
            for index in usable
            for path in [sources[index].path]
        ]
        return self

    def predict(
        self,
        videos: Paths,
        *,
        window: float | None = None,
        stride: float | None = None,
        on_error: OnError | None = None,
    ) -> list[Prediction]:
        """Return a prediction for each video in order, or for each window of `window` seconds.

        Windows start `stride` seconds apart, by default half a window. `on_error` is as in `fit`.
        """
        windows = Windows.given(window, stride)
        self._fitted  # noqa: B018  (it raises before any video is read)
        sources: list[Source] = []
        with IsolatedDecoder(fps=self.features.spec.fps) as decoder:
            for path in path_list(videos):
                whole = Source(path)
                try:
                    sources += windows.cut(path, decoder.duration(whole)) if windows else [whole]
                except VideoError as error:
                    _report(error, on_error)
        predictions = []
        results = self.features.extract(sources, len(sources))
        with self._batches("Predicting", results, len(sources), on_error) as batches:
            for indices, batch in batches:
                for index, scores in zip(indices, self.score(batch).probabilities, strict=True):
                    predictions.append(self._prediction(sources[index], scores))
        return predictions

    def leave_one_out(self) -> LeaveOneOut:
        """Label each support clip as a classifier fitted without its recording would. No video is read."""
        support_set, rows = self._fitted, self._support_rows
        recording_ids = recordings(rows, also=near_copies(self._mean_embeddings, [row.label for row in rows]))
        left_out = sorted(support_set.leave_one_out(recording_ids), key=lambda pair: pair[0])
        predictions = [
            (support_set.classes[rows[clip].label], self._prediction(Source(rows[clip].path), scores))
            for clip, scores in left_out
        ]
        return LeaveOneOut(
            predictions=predictions,
            untested=sorted({*support_set.classes} - {name for name, _ in predictions}),
            recordings=[recording_ids[clip] for clip, _ in left_out],
        )

    @property
    def _fitted(self) -> SupportSet:
        if self._support_set is None:
            raise UsageError("This classifier has no examples yet. Call `fit` first.")
        return self._support_set

    def _new_support_set(self, classes: list[str], feature_cache: SupportFeatureCache) -> SupportSet:
        """Start an empty support set. The class names are used unless turned off or placeholders."""
        reads_names = self._head.uses_class_names
        use_names = reads_names and self._text and not are_placeholders(classes)
        if isinstance(self._head, ClipZeroShot) and not use_names:
            raise UsageError(
                "clip-zero-shot uses the class names alone. Name each class after its action and leave out "
                "--no-text, or use another method."
            )
        if reads_names and self._text and not use_names:
            self.reporter.say(
                f"Class names such as {classes[0]!r} are not used. Naming each folder after its action, in "
                "English, usually helps."
            )
        text = None
        if use_names or (
            reads_names and not isinstance(self._head, Fused)
        ):  # other heads always need prompts
            text = torch.from_numpy(
                feature_cache.text([words(name) if use_names else NEUTRAL_PROMPT for name in classes])
            )
        return SupportSet(self._head, self._machine, classes, text)

    @contextmanager
    def _batches(
        self, title: str, results: Generator[VideoFeatures | VideoError], count: int, on_error: OnError | None
    ) -> Iterator[Iterable[tuple[list[int], list[VideoFeatures]]]]:
        """Batch the successful results with their indices. Leaving the context stops the extraction."""

        def usable() -> Iterator[tuple[int, VideoFeatures]]:
            for index, result in enumerate(results):
                advance(1)
                if isinstance(result, VideoError):
                    _report(result, on_error)
                else:
                    yield index, result

        with closing(results), self.reporter.task(title, count, "clips") as advance:
            batches = batched(usable(), _BATCH_SIZE)
            yield (([index for index, _ in batch], [result for _, result in batch]) for batch in batches)

    def _prediction(self, source: Source, probabilities: Tensor) -> Prediction:
        scores = dict(zip(self._fitted.classes, probabilities.tolist(), strict=True))
        return Prediction(video=source.path, scores=scores, start=source.start, end=source.end)


def _report(error: VideoError, on_error: OnError | None) -> None:
    if on_error is None:
        raise error
    on_error(error)
