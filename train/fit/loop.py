"""The training loop: start or resume, step, validate, keep the best weights."""

import time
from collections.abc import Callable, Generator, Iterable
from contextlib import closing

import numpy as np
import torch
from torch import Tensor

from fsar.errors import FsarError
from fsar.hardware import out_of_memory, release_memory
from fsar.progress import Reporter
from fsar.train.data.episodes import derive_seed
from fsar.train.evaluation.scoring import NotFiniteError
from fsar.train.fit.convergence import PATIENCE, plateaus
from fsar.train.fit.curves import Curves
from fsar.train.fit.plan import Plan
from fsar.train.fit.step import PassTooLargeError, Stepper, head_state
from fsar.train.fit.validation import Validation, gain_over_untrained, validate
from fsar.train.heads.base import Head
from fsar.train.heads.clip_head import ClipHead
from fsar.train.model import Model
from fsar.train.runs import CHECKPOINT, WEIGHTS, Run
from fsar.train.settings.run_settings import TrainSettings

CHECKPOINT_SECONDS = 60
CALIBRATION_VIDEOS = 1500
_ANSWERS = "answers"


class Loop:
    """Trains a model into a run folder.

    The best weights and the curves are written before the checkpoint. After a kill between them, the steps
    since the last checkpoint are repeated and write the same files.
    """

    def __init__(
        self,
        run: Run,
        model: Model,
        plan: Plan,
        settings: TrainSettings,
        reporter: Reporter,
        untrained: Callable[[], Head] | None = None,
    ) -> None:
        """`untrained` builds a head that is kept, unless training beats it by more than chance could."""
        self.run, self.model, self.plan, self.settings, self.reporter = run, model, plan, settings, reporter
        self.videos = model.videos(plan.train, use_views=settings.use_views, draw_points=settings.draw_points)
        self.val_videos = model.videos(plan.val) if plan.val else None
        self._loaders = [videos for videos in (self.videos, self.val_videos) if videos]
        self._untrained = untrained
        self._answers: list[np.ndarray] = []
        """With `untrained`: its `Validation.answers`, and then those of each validation."""
        self._features_on_device = False
        self._saved_step: int | None = run.read_notes(CHECKPOINT).get("step")
        self._best: list[float] | None = run.read_notes(WEIGHTS).get("merit")
        self._saved_at = time.monotonic()

    def train(self) -> None:
        with self.model.machine.session(), closing(Curves(self.run, self._saved_step)) as curves:
            stepper = self._start(curves) if self._saved_step is None else self._resume(self._saved_step)
            try:
                if stepper is not None:
                    self._steps(self._saved_step or 0, stepper, curves)
            except NotFiniteError as error:
                raise FsarError(
                    f"Training stopped: {error} {self.run.path} keeps its last good checkpoint, of step "
                    f"{self._saved_step}, and `fsar eval` takes its best weights. Train a new run with a "
                    "lower `lr`, or check the cache with `fsar verify`."
                ) from error
            kept = self._choose_weights(curves)
            curves.save(kept=kept)
            self.reporter.say(kept)

    def _start(self, curves: Curves) -> Stepper | None:
        if self._untrained and self.val_videos:
            untrained = validate(self._untrained_head(), self.val_videos, self.plan)
            self._answers.append(untrained.answers)
            self.reporter.say(f"Without training: {self._describe(untrained)}")
        self._calibrate()
        stepper = self._stepper(0) if self.plan.steps else None
        self._validate(0, curves)
        if stepper is not None:
            self._save(0, stepper, curves)
        return stepper

    def _resume(self, step: int) -> Stepper:
        self.reporter.say(f"Resuming at step {step}.")
        state = self.run.read_tensors(CHECKPOINT)
        with self.run.reading(CHECKPOINT):
            self.model.head.load_state_dict(head_state(state))
            self._answers = list(state[_ANSWERS].numpy()) if self._untrained else []
        stepper = self._stepper(step)
        with self.run.reading(CHECKPOINT):
            stepper.load_optimizer(state)
        return stepper

    def _stepper(self, start: int) -> Stepper:
        self._precompute()
        stepper = Stepper(self.model.head, self.videos, self.plan, self.settings)
        self._report_chunks(stepper)
        self._preload_features(start, stepper)
        return stepper

    def _steps(self, start: int, stepper: Stepper, curves: Curves) -> None:
        if self._converged(stepper, curves):
            return
        steps, interval = self.plan.steps, self.plan.interval
        count = steps // interval if interval else min(self.settings.validations, steps)
        validated = {-(-steps * n // count) for n in range(1, count + 1)}
        log_every = min(max(interval // 5 if interval else steps // 100, 1), 50)
        recent: list[Tensor] = []
        updates, unit = self._updates(start, stepper), "steps at most" if interval else "steps"
        with closing(updates), self.reporter.task("Training", steps, unit, start) as advance:
            for done, result in enumerate(updates, start + 1):
                recent.append(result)
                advance(1)
                validates = done in validated
                if done % log_every and not validates:
                    continue
                means = torch.stack(recent).mean(0).cpu()  # the only wait for the device
                recent.clear()
                _require_finite([means], f"the loss is not finite by step {done}.")
                rate = self.settings.rate * stepper.rate_factor(done - 1)
                loss, accuracy = means.tolist()
                curves.add(done, {"train/loss": loss, "train/accuracy": accuracy, "train/rate": rate})
                if validates or time.monotonic() - self._saved_at > CHECKPOINT_SECONDS:
                    _require_finite(stepper.state().values(), f"the weights are not finite at step {done}.")
                    if validates:
                        self._validate(done, curves)
                    self._save(done, stepper, curves)
                    if self._converged(stepper, curves):
                        return

    def _converged(self, stepper: Stepper, curves: Curves) -> bool:
        """Lower the rate on the first plateau. It follows from the curves alone, so a run resumes exactly."""
        found = (
            plateaus(curves.values("val/accuracy"), curves.values("val/loss")) if self.plan.interval else 0
        )
        if found == len(PATIENCE):
            self.reporter.say("Validation has stopped improving, so training ends.")
        elif found and not stepper.lowered:
            self.reporter.say("The learning rate is lowered for the rest of the run.")
            stepper.lowered = True
        return found == len(PATIENCE)

    def _updates(self, step: int, stepper: Stepper) -> Generator[Tensor]:
        """Each step's loss and accuracy. A step that runs out of memory is repeated with less memory."""
        while True:
            try:
                with closing(stepper.batches(step)) as batches:
                    while step < self.plan.steps:
                        yield stepper.step(step, batches)
                        step += 1
                return
            except PassTooLargeError:
                if self._features_on_device:
                    self._stream_features()
                elif stepper.split_further():
                    self._report_chunks(stepper)
                else:
                    raise
            release_memory()

    def _report_chunks(self, stepper: Stepper) -> None:
        if stepper.chunks > 1:
            self.reporter.say(
                f"To fit in memory, the {stepper.pass_videos} videos of a pass are encoded in "
                f"{stepper.chunks} chunks. The gradient is the same."
            )

    def _rereads(self, start: int) -> bool:
        """Whether the steps from `start` on read more videos than there are."""
        plan, settings = self.plan, self.settings
        reads = (plan.steps - start) * settings.batch * plan.ways * (settings.shots + plan.queries)
        return reads > len(plan.train) * self.videos.views

    def _precompute(self) -> None:
        """A resumed run does the same as a new one, so that it gets the same rounding."""
        head = self.model.head.eval()
        if head.precomputes() and self._rereads(0):
            count = sum(len(videos.pool) * videos.views for videos in self._loaders)
            with self.reporter.task("Precomputing", count, "videos") as advance:
                for videos in self._loaders:
                    videos.precompute(head.precomputed, self.run.path, advance)

    def _preload_features(self, start: int, stepper: Stepper) -> None:
        """Load the features into memory, if they fit beside a step and will be read more than once."""
        if not self._rereads(start):
            return
        kept, machine = self._loaders, self.model.machine
        size = sum(len(videos.pool) * videos.views * videos.video_bytes for videos in kept)
        storage = machine.storage_device(size, stepper.step_bytes)
        self.reporter.say(
            f"{size / 2**30:.2f} GiB of features, {f'kept on {storage}' if storage else 'streamed'}."
        )
        if storage is not None:
            self._features_on_device = storage == machine.device
            try:
                for videos in kept:
                    videos.preload(storage)
            except Exception as error:
                if not out_of_memory(error):
                    raise
                self._stream_features()

    def _stream_features(self) -> None:
        self.reporter.say("Memory ran out, so the features are streamed.")
        self._features_on_device = False
        for videos in self._loaders:
            videos.unload()

    @torch.no_grad()
    def _calibrate(self) -> None:
        """Show the head a shuffled sample of the training videos, with the same limit for every class."""
        model, pool = self.model, self.plan.train
        rng = np.random.default_rng(derive_seed(self.settings.seed, "calibration"))
        limit = max(CALIBRATION_VIDEOS // len(pool.classes), 2)
        classes = np.split(np.arange(len(pool)), np.cumsum(pool.counts)[:-1])
        sample = rng.permutation(np.concatenate([rng.permutation(each)[:limit] for each in classes]))
        model.machine.seed(derive_seed(self.settings.seed, "calibration"))
        with closing(model.videos(pool).in_order(sample)) as batches:
            model.head.eval().calibrate(batches, self._constant)

    def _constant(self, name: str) -> Tensor:
        model, text = self.model, self.videos.text() if name == "text" else None
        return torch.from_numpy(model.cache.constant(model.layers["tokens"], name)) if text is None else text

    def _validate(self, step: int, curves: Curves) -> None:
        """Save the weights if they are the best so far, by accuracy and then loss, or with no validation."""
        merit = [float(step)]
        line = None
        if self.val_videos is not None:
            found = validate(self.model.head, self.val_videos, self.plan)
            curves.add(step, found.values)
            if self._untrained:
                self._answers.append(found.answers)
            merit = [round(found.values["val/accuracy"], 9), -found.values["val/loss"]]
            total = "" if self.plan.interval else f" of {self.plan.steps}"
            line = f"Step {step}{total}: {self._describe(found)}"
        best = self._best is None or merit > self._best
        if best:
            self.run.write_tensors(WEIGHTS, self.model.head.state_dict(), step=step, merit=merit)
            self._best = merit
        if line:
            self.reporter.say(line + (", the best so far" if best and step else ""))

    def _describe(self, found: Validation) -> str:
        scores = (f"{found.values[f'val/accuracy_{k}_shot']:.1f} % at {k}-shot" for k in self.plan.val_shots)
        return f"validation {' and '.join(scores)}"

    def _untrained_head(self) -> Head:
        assert self._untrained
        head = self._untrained()
        if isinstance(head, ClipHead):  # this loads CLIP's own blocks, and calibrates nothing else
            ClipHead.calibrate(head, (), self._constant)
        return head

    def _choose_weights(self, curves: Curves) -> str:
        """Put the untrained head in place of the best weights unless they beat it, and say which is kept."""
        val = self.plan.val
        if not self._untrained:
            why = "score best on the validation classes" if val else "are the last"
            return f"Keeping the weights of step {self.run.best_step}, which {why}."
        if val is None:
            return self._keep_untrained(
                "without validation nothing can show that training helps. On few classes it often does harm. "
                "To train all the same, give --steps."
            )
        points = zip(curves.points("val/accuracy"), curves.values("val/loss"), strict=True)
        merits = [(round(accuracy, 9), -loss, -step) for (step, accuracy), loss in points]
        best = merits.index(max(merits))
        gain = gain_over_untrained(np.array(self._answers), best, val.labels, self.plan.val_shots)
        step, classes = -merits[best][2], f"the {len(val.classes)} validation classes"
        if gain.wins:
            return (
                f"Keeping the weights of step {step}. Against no training, on {classes}, they score {gain}."
            )
        return self._keep_untrained(
            f"training did not clearly beat it. On {classes}, the best weights (step {step}) score {gain}."
        )

    def _keep_untrained(self, reason: str) -> str:
        self.run.write_tensors(WEIGHTS, self._untrained_head().state_dict(), step=0)
        return f"Keeping the untrained classifier, since {reason}"

    def _save(self, step: int, stepper: Stepper, curves: Curves) -> None:
        curves.save()
        answers = {_ANSWERS: torch.from_numpy(np.array(self._answers))} if self._answers else {}
        self.run.write_tensors(CHECKPOINT, stepper.state() | answers, step=step)
        self._saved_step, self._saved_at = step, time.monotonic()


def _require_finite(tensors: Iterable[Tensor], problem: str) -> None:
    if not all(tensor.isfinite().all() for tensor in tensors):
        raise NotFiniteError(problem)
