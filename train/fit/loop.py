"""The training loop: start or resume, step, validate, keep the best weights."""

import time
from collections.abc import Generator, Iterable
from contextlib import closing

import numpy as np
import torch
from torch import Tensor

from fsar.errors import FsarError
from fsar.hardware import out_of_memory, release_memory
from fsar.progress import Reporter
from fsar.train.data.episodes import derive_seed
from fsar.train.data.loader import VideoLoader
from fsar.train.evaluation.scoring import NotFiniteError, embed, mean_with_interval, score_episodes
from fsar.train.fit.curves import Curves
from fsar.train.fit.plan import Plan
from fsar.train.fit.step import PassTooLargeError, Stepper, head_state, rate_factor
from fsar.train.model import Model
from fsar.train.runs import CHECKPOINT, WEIGHTS, Run
from fsar.train.settings.run_settings import TrainSettings

CHECKPOINT_SECONDS = 60
CALIBRATION_VIDEOS = 1500


class Loop:
    """Trains a model into a run folder.

    The best weights and the curves are written before the checkpoint. After a kill between them, the steps
    since the last checkpoint are repeated and write the same files.
    """

    def __init__(
        self, run: Run, model: Model, plan: Plan, settings: TrainSettings, reporter: Reporter
    ) -> None:
        self.run, self.model, self.plan, self.settings, self.reporter = run, model, plan, settings, reporter
        self.videos = model.videos(plan.train, use_views=settings.use_views, draw_points=settings.draw_points)
        self.val_videos = model.videos(plan.val) if plan.val else None
        self._loaders = [videos for videos in (self.videos, self.val_videos) if videos]
        self._features_on_device = False
        self._saved_step: int | None = run.read_notes(CHECKPOINT).get("step")
        self._best: list[float] | None = run.read_notes(WEIGHTS).get("merit")
        self._saved_at = time.monotonic()

    def train(self) -> None:
        resumed_at = self._saved_step
        with self.model.machine.session(), closing(Curves(self.run, resumed_at)) as curves:
            if resumed_at is None:
                self._calibrate()
            else:
                state = self.run.read_tensors(CHECKPOINT)
                with self.run.reading(CHECKPOINT):
                    self.model.head.load_state_dict(head_state(state))
            self._precompute()
            stepper = (
                Stepper(self.model.head, self.videos, self.plan, self.settings) if self.plan.steps else None
            )
            if stepper is not None:
                self._report_chunks(stepper)
                self._preload_features(resumed_at or 0, stepper)
            if resumed_at is None:
                self._validate(0, curves)
                curves.save()
            if stepper is None:
                return
            if resumed_at is None:
                self._save(0, stepper, curves)
            else:
                self.reporter.say(f"Resuming at step {resumed_at}.")
                with self.run.reading(CHECKPOINT):
                    stepper.load_optimizer(state)
            try:
                self._steps(resumed_at or 0, stepper, curves)
            except NotFiniteError as error:
                raise FsarError(
                    f"Training stopped: {error} {self.run.path} keeps its last good checkpoint, of step "
                    f"{self._saved_step}, and `fsar eval` takes its best weights. Train a new run with a "
                    "lower `lr`, or check the cache with `fsar verify`."
                ) from error

    def _steps(self, start: int, stepper: Stepper, curves: Curves) -> None:
        steps, count = self.plan.steps, min(self.settings.validations, self.plan.steps)
        validated = {-(-steps * n // count) for n in range(1, count + 1)}
        log_every = min(max(steps // 100, 1), 50)
        recent: list[Tensor] = []
        updates = self._updates(start, stepper)
        with closing(updates), self.reporter.task("Training", steps, "steps", start) as advance:
            for done, result in enumerate(updates, start + 1):
                recent.append(result)
                advance(1)
                validates = done in validated
                if done % log_every and not validates:
                    continue
                means = torch.stack(recent).mean(0).cpu()  # the only wait for the device
                recent.clear()
                _require_finite([means], f"the loss is not finite by step {done}.")
                rate = self.settings.rate * rate_factor(done - 1, steps, self.settings)
                loss, accuracy = means.tolist()
                curves.add(done, {"train/loss": loss, "train/accuracy": accuracy, "train/rate": rate})
                if validates or time.monotonic() - self._saved_at > CHECKPOINT_SECONDS:
                    _require_finite(stepper.state().values(), f"the weights are not finite at step {done}.")
                    if validates:
                        self._validate(done, curves)
                    self._save(done, stepper, curves)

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

        def constant(name: str) -> Tensor:
            text = self.videos.text() if name == "text" else None
            return (
                torch.from_numpy(model.cache.constant(model.layers["tokens"], name)) if text is None else text
            )

        model.machine.seed(derive_seed(self.settings.seed, "calibration"))
        with closing(self.videos.in_order(sample)) as batches:
            model.head.eval().calibrate(batches, constant)

    def _validate(self, step: int, curves: Curves) -> None:
        """Save the weights if they are the best so far, by accuracy and then loss, or with no validation."""
        merit = [float(step)]
        line = None
        if self.val_videos is not None:
            accuracy, ci95, loss = self._val_score(self.val_videos)
            curves.add(step, {"val/accuracy": accuracy, "val/ci95": ci95, "val/loss": loss})
            merit = [round(accuracy, 9), -loss]
            line = f"Step {step} of {self.plan.steps}: validation {accuracy:.1f} ± {ci95:.1f} %"
        best = self._best is None or merit > self._best
        if best:
            self.run.write_tensors(WEIGHTS, self.model.head.state_dict(), step=step, merit=merit)
            self._best = merit
        if line:
            self.reporter.say(line + (", the best so far" if best and step else ""))

    def _val_score(self, videos: VideoLoader) -> tuple[float, float, float]:
        outcome = score_episodes(
            self.model.head,
            embed(self.model.head, videos),
            self.model.machine,
            ways=self.plan.val_ways,
            shots=self.settings.shots,
            episodes=self.settings.val_episodes,
            seed=0,
        )
        return *mean_with_interval(outcome.episodes), outcome.loss

    def _save(self, step: int, stepper: Stepper, curves: Curves) -> None:
        curves.save()
        self.run.write_tensors(CHECKPOINT, stepper.state(), step=step)
        self._saved_step, self._saved_at = step, time.monotonic()


def _require_finite(tensors: Iterable[Tensor], problem: str) -> None:
    if not all(tensor.isfinite().all() for tensor in tensors):
        raise NotFiniteError(problem)
