"""The classifier behind `fsar predict`."""

import hashlib
import os
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

from fsar.code_hash import code_hash
from fsar.cores import half_of_the_threads
from fsar.errors import FsarError, UsageError
from fsar.jobs.detect.detector import Detector
from fsar.jobs.detect.example_windows import fit_windows
from fsar.jobs.detect.segments import Segment
from fsar.jobs.detect.timeline import timeline_features
from fsar.jobs.extract.batch_runner import VideoFeatures
from fsar.jobs.predict import model_file
from fsar.jobs.predict.batches import OnError, report_error, usable_batches
from fsar.jobs.predict.clips import Clips, PathLike, Paths, path_list, sources_of
from fsar.jobs.predict.features import VideoFeatureExtractor
from fsar.jobs.predict.fitting import Fit, fit_examples
from fsar.jobs.predict.model_name import is_model
from fsar.jobs.predict.results import LeaveOneOut, Prediction, Scores
from fsar.jobs.predict.scorer import Scorer, embed
from fsar.jobs.predict.support import Support, SupportListing, find_support
from fsar.jobs.predict.weight_paths import known_paths, remember_paths, without_paths
from fsar.jobs.predict.windows import Windows
from fsar.outputs import require_writable, with_checksum, write_output
from fsar.pipeline.feature_spec import FeatureSpec
from fsar.pipeline.settings import FeatureSettings
from fsar.progress import Reporter
from fsar.train.data.layer_choice import kind_of
from fsar.train.heads.base import Embedding, Inputs
from fsar.train.machine import Machine, MachineSettings
from fsar.train.model import new_head
from fsar.train.runs import Run, open_run
from fsar.train.settings.methods import Method, MethodChoice
from fsar.train.settings.parsing import check_name, field_names
from fsar.train.settings.run_settings import resolve


class Classifier:
    """Labels videos from a few examples of each class: `Classifier().fit("examples").predict("new.mp4")`.

    It uses the head and the feature settings of `run`, or without one the untrained `fused` on `preset`
    (`accurate` unless given). `method` names a head of your own, or one that needs no run. `features` are the
    flags of `fsar extract`, such as `dino="path/to/folder"`. With `text=False` the class names are not used.
    A video that shows none of the classes gets the label None, unless `always_label` is true.
    """

    def __init__(
        self,
        run: Run | PathLike | None = None,
        *,
        method: MethodChoice | None = None,
        preset: str | None = None,
        text: bool = True,
        always_label: bool = False,
        device: str | None = None,
        progress: bool = False,
        **features: Any,
    ) -> None:
        changes = self._set_up(features, text, always_label, device, progress)
        if isinstance(run, str | os.PathLike) and is_model(Path(run)):
            raise UsageError(f"{run} is a saved classifier, not a run. Open it with `Classifier.load`.")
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
            self._method, self._inputs = settings.method, self.features.inputs(reads)
            self._head = new_head(settings, self._inputs, self._machine)
            return
        if preset is not None:
            raise UsageError(f"The run {run.path} has its own feature settings. Leave out --preset.")
        self._head, self._method, self._inputs = run.head(self._machine.device), run.method, run.inputs
        self.features = VideoFeatureExtractor.of_run(run, changes, self._machine.device)
        if not run.finished:
            self.reporter.say(f"{run.path} is unfinished; its best weights so far are used.")

    def _set_up(
        self, features: Mapping[str, Any], text: bool, always_label: bool, device: str | None, progress: bool
    ) -> dict[str, Any]:
        """Keep the options, and return the feature settings that are given."""
        for key in features:
            check_name(key, set(field_names(FeatureSettings)) - {"tracks_from", "views"}, "a feature setting")
        self._text, self.always_label, self.reporter = text, always_label, Reporter(progress)
        self._machine = Machine.pick(MachineSettings(device=device or "auto"))
        self._scorer: Scorer | None = None
        self._window_scorer: Scorer | None = None
        self._fit: Fit | None = None
        self.durations: list[float] = []
        """The seconds of the first examples, where they are known."""
        return {key: value for key, value in features.items() if value not in (None, ())}

    @classmethod
    def load(cls, path: PathLike, **options: Any) -> Self:
        """Open a file that `save` or `fsar fit` wrote. The options are those of `from_bytes`."""
        file = Path(path).expanduser()
        if not file.is_file():
            raise FsarError(f"There is no file {file}. Name one that `fsar fit` wrote.")
        return cls.from_bytes(file.read_bytes(), file, **options)

    @classmethod
    def from_bytes(
        cls,
        content: bytes,
        name: object = "The classifier",
        *,
        method: MethodChoice | None = None,
        spec: FeatureSpec | None = None,
        always_label: bool = False,
        device: str | None = None,
        progress: bool = False,
        **features: Any,
    ) -> Self:
        """`method` names a head of your own. `features` name local weights and your own encoders."""
        self = cls.__new__(cls)
        changes = self._set_up(features, True, always_label, device, progress)
        saved, self._scorer, self._window_scorer = model_file.unpack(content, name, method, self._machine)
        if spec is None:
            in_int8 = any(layer.get("precision") == "int8" for layer in saved.layers.values())
            if "precision" in changes and (changes["precision"] == "int8") != in_int8:
                raise UsageError(
                    f"{name} was fitted {'in' if in_int8 else 'without'} int8, and new clips must be "
                    "embedded as its examples were. Leave out --precision, or give it to `fsar fit`."
                )
            changes = known_paths(saved.layers, changes, name)
            self.features = VideoFeatureExtractor.of_layers(
                saved.layers, changes, self._machine.device, name, "fitted with"
            )
        else:  # from `loader`
            self.features = VideoFeatureExtractor(spec, saved.layers, self._machine.device)
        self._head, self._method, self.durations = self._scorer.head, saved.method, saved.durations
        self._inputs = Inputs(shapes=saved.shapes, layers=saved.layers, train_classes=saved.train_classes)
        return self

    def save(self, path: PathLike) -> None:
        """Write one file that works without the examples and the run. It holds no frames and no paths."""
        require_writable(file := Path(path).expanduser())
        write_output(file, self._content())
        remember_paths(self.features.records)

    def to_bytes(self) -> bytes:
        """The content of the file that `save` writes."""
        remember_paths(self.features.records)
        return with_checksum(self._content())

    def loader(self) -> Callable[..., Self]:
        """Return a function of `device` that makes a copy. Ray can send it, with the user's own classes."""
        return partial(
            self.from_bytes,
            self.to_bytes(),
            method=Method(self._method, type(self._head), None),
            spec=replace(self.features.spec),
            always_label=self.always_label,
        )

    @property
    def classes(self) -> list[str]:
        """The class names, sorted as in every `Prediction.scores`."""
        return list(self._fitted.classes)

    @property
    def embedding_digest(self) -> str:
        """A hash of all that `embed` depends on. The examples are no part of it."""
        notes = self._head_notes() | {"layers": without_paths(self.features.records)}
        return hashlib.sha256(model_file.pack_tensors(model_file.used_weights(self._head), notes)).hexdigest()

    def embed(self, clips: Sequence[VideoFeatures]) -> Embedding:
        """Reduce the features of Q clips, computed as `self.features` does, to small tensors (Q, ...)."""
        return embed(self._head.eval(), self._machine, clips)[1]

    def score_embedded(self, queries: Embedding) -> Scores:
        return self._fitted.score(queries, always_label=self.always_label)

    @property
    def window_scorer(self) -> Scorer:
        """The scorer of `detect`. Its examples are embedded when it is first needed."""
        if self._window_scorer is None and self._fit is not None:
            self._fit.require_unchanged(self.features)
            self._window_scorer = fit_windows(self._fit, self.features, self.reporter)
        return self._window_scorer or self._fitted

    def score(self, clips: Sequence[VideoFeatures]) -> Scores:
        return self.score_embedded(self.embed(clips))

    def fit(
        self,
        support: Support | None = None,
        *more: Support,
        complete: Paths = (),
        fps: float | None = None,
        on_error: OnError | None = None,
    ) -> Self:
        """Embed the examples. Each support is a folder of class folders, a CSV table, or a dict of clips.

        A clip is a path, (path, start, end) in seconds, or a uint8 RGB array (frames, height, width, 3) at
        `fps` frames a second. The class `none` holds examples of none of the classes, and so does the
        unlabelled time in the `complete` tables. A clip that cannot be read raises `VideoError`. If
        `on_error` is given, it is called with the error instead, and the clip is left out.
        """
        supports = more if support is None else (support, *more)
        tables = path_list(complete)
        return self.fit_listing(find_support(*supports, complete=tables, fps=fps), on_error)

    def fit_listing(self, listing: SupportListing, on_error: OnError | None) -> Self:
        """Like `fit`, but for clips that `find_support` has already listed."""
        fit = self._fit = fit_examples(
            listing,
            self._head,
            self._machine,
            self.features,
            text=self._text,
            reporter=self.reporter,
            on_error=on_error,
        )
        self._scorer, self._window_scorer, self.durations = fit.scorer, None, fit.durations
        return self

    def predict(
        self,
        videos: Clips,
        *,
        window: float | None = None,
        stride: float | None = None,
        fps: float | None = None,
        on_error: OnError | None = None,
    ) -> list[Prediction]:
        """Return a prediction for each clip in order, or for each window of `window` seconds.

        Windows start `stride` seconds apart, by default half a window. The rest is as in `fit`.
        """
        classes, windows = self.classes, Windows.given(window, stride)
        sources, report = sources_of(videos, fps), partial(report_error, on_error=on_error)
        if windows:
            with closing(timeline_features(self.features, windows, sources, self.reporter, report)) as parts:
                score = half_of_the_threads()(self.score)
                return [each for cut, batch in parts for each in score(batch).predictions(classes, cut)]
        predictions = []
        results = self.features.extract(sources, len(sources))
        with usable_batches(self.reporter, "Predicting", results, len(sources), on_error) as batches:
            for indices, batch in batches:
                predictions += self.score(batch).predictions(classes, [sources[index] for index in indices])
        return predictions

    def detect(
        self, videos: Clips, *, fps: float | None = None, on_error: OnError | None = None, **ray: Any
    ) -> list[Segment]:
        """Return the segments of each recording in order. A recording is a path or an array, as in `fit`.

        The other keywords are the Ray flags of `fsar extract`, such as `workers=4`.
        """
        from fsar.jobs.detect.recordings import detect_recordings
        from fsar.jobs.extract.workers import PoolSettings  # it imports zarr, which `predict` does not need

        for key in ray:
            check_name(key, set(field_names(PoolSettings)) - {"device"}, "a keyword of `detect`")
        pool = PoolSettings(device="cpu" if self._machine.device.type == "cpu" else None, **ray)
        found = detect_recordings(
            self, sources_of(videos, fps), pool, partial(report_error, on_error=on_error)
        )
        return [segment for segments in found.values() for segment in segments]

    def stream(self, frames: Iterable[Any], *, fps: float, name: str = "stream") -> Generator[Segment]:
        """Yield each segment soon after it ends. `frames` is any iterable of RGB uint8 arrays (H, W, 3)."""
        return Detector(self).in_frames(frames, fps, name)

    def leave_one_out(self) -> LeaveOneOut:
        """Label each support clip as a classifier fitted without its recording would. No video is read."""
        if self._fit is None:
            raise UsageError("There are no examples to leave out. Call `fit` first; a saved file holds none.")
        return self._fit.leave_one_out(always_label=self.always_label)

    @property
    def _fitted(self) -> Scorer:
        if self._scorer is None:
            raise UsageError("This classifier has no examples yet. Call `fit` first.")
        return self._scorer

    def _head_notes(self) -> dict[str, Any]:
        head = self._head
        return {"method": self._method, "code": code_hash(type(head)), "settings": asdict(head.settings)}

    def _content(self) -> bytes:
        description = model_file.Description(
            classes=self.classes,
            durations=self.durations,
            shapes=dict(self._inputs.shapes),
            train_classes=self._inputs.train_classes,
            layers=without_paths(self._inputs.layers),
            none_rule=self._fitted.rule.coefficients,
            **self._head_notes(),
        )
        return model_file.pack(description, self._fitted, self.window_scorer)
