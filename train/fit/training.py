"""Train a method on a cache: find or make the run folder, train, score on the test classes."""

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any

from fsar.code_hash import code_hash
from fsar.errors import FsarError
from fsar.progress import Reporter
from fsar.stores import schema
from fsar.stores.cache import Cache
from fsar.terminal import fsar_command
from fsar.train.data.episodes import EpisodePool
from fsar.train.data.layer_choice import Layers, match_layers
from fsar.train.data.loader import pool_of
from fsar.train.evaluation.evaluate import Protocol, opened, score_model
from fsar.train.fit.loop import Loop
from fsar.train.fit.plan import WAYS, Plan, fingerprint, make_plan
from fsar.train.heads.base import Head
from fsar.train.machine import Machine, MachineSettings
from fsar.train.model import Model, inputs_for, layers_for, prompt_note, version_notes, with_layer_defaults
from fsar.train.run_files import Record
from fsar.train.runs import CHECKPOINT, RESULTS, WEIGHTS, Run, hold_run, is_run, open_run
from fsar.train.settings.methods import Method
from fsar.train.settings.parsing import field_names, merge
from fsar.train.settings.run_settings import Settings, TrainSettings, resolve, with_recipe

RUNS = Path("runs")


def train(
    cache: Cache | str | Path,
    out: str | Path | None = None,
    *,
    settings: Mapping[str, Any] | None = None,
    progress: bool = False,
    **more: Any,
) -> Run:
    """Train, or resume, and score on the test classes. A finished run is returned as it is.

    Settings come in `settings` or as keywords: `train(cache, method="trokens", steps=500)`. `method` may also
    be a class, `FILE.py:Class` or `MODULE:Class`.

    Without `out`, the folder is under `runs/` and named after the settings and the data. An existing run
    supplies the settings that are not given, and refuses any that differ from its own. A run whose weights
    or checkpoint are damaged is trained again from the start.
    """
    job, reporter = TrainingJob(cache, merge(settings or {}, more), out), Reporter(progress)
    run = job.run(reporter)
    job.test(run, reporter)
    return run


class TrainingJob:
    """A run that is checked and planned. Making one writes nothing and reads no features."""

    def __init__(
        self,
        cache: Cache | str | Path,
        values: Mapping[str, Any],
        out: str | Path | None = None,
        *,
        parent: Path = RUNS,
    ) -> None:
        """Without `out`, the run's folder is under `parent`."""
        earlier = open_run(out) if out is not None and is_run(out) else None
        self.cache = cache = opened(cache)
        self.settings = _resumed(earlier, values) if earlier else resolve(values, cache)
        self.layers: Layers = (
            match_layers(cache, earlier.layers, earlier.path) if earlier else layers_for(cache, self.settings)
        )
        if not earlier:
            self.settings = with_layer_defaults(self.settings, values, cache, self.layers)
        self.plan: Plan = make_plan(cache, self.layers, self.settings)
        self.record = self._record()
        self.path = (
            parent / _folder_name(self.record, self.settings) if out is None else Path(out).expanduser()
        )

    @cached_property
    def machine(self) -> Machine:
        return Machine.pick(self.settings.machine)

    def model(self) -> Model:
        return Model.new(self.cache, self.layers, self.settings, self.machine, self.plan.train.classes)

    def _untrained(self) -> Head:
        """The head as it is built with no run, and so with the default seed."""
        settings = replace(self.settings, training=TrainSettings())
        return Model.new(self.cache, self.layers, settings, self.machine, self.plan.train.classes).head

    def run(self, reporter: Reporter) -> Run:
        """Train what is left, without reading the test classes."""
        if is_run(self.path) and (run := open_run(self.path)).finished and not run.damage():
            run = self._checked(run)
            reporter.say(f"{self.path} is already trained.")
            return run
        model, plan = self.model(), self.plan  # a head that cannot be built leaves no folder
        with hold_run(self.path, self.record) as held:
            run = self._checked(held)
            if damage := run.damage():
                folder = run.set_aside()
                reporter.say(f"{damage} The run is trained again, and its old files are now in {folder}.")
            if run.finished:
                return run
            for note in (*version_notes(self.settings, self.cache, self.layers), *plan.notes):
                reporter.say(note)
            if model.head.trainable:
                if not model.parameters:
                    reporter.say(f"With these settings {model.method} has no weights to train.")
                    plan = replace(plan, steps=0, interval=None)
                reporter.say(
                    f"Training {model.method} ({model.parameters / 1e6:.2f} M parameters) into {self.path}: "
                    f"{'at most ' if plan.interval else ''}{plan.steps} steps on {len(plan.train)} clips of "
                    f"{len(plan.train.classes)} classes, {self.machine.device}, {self.machine.precision}."
                )
                untrained = self._untrained if plan.must_win else None
                Loop(run, model, plan, self.settings.training, reporter, untrained).train()
            else:
                run.write_tensors(WEIGHTS, model.head.state_dict(), step=0)
            run.write_scores(RESULTS, [])
            (run.path / CHECKPOINT).unlink(missing_ok=True)
        return run

    def test(self, run: Run, reporter: Reporter) -> None:
        """Score a trained run on the test split, unless it has results for the current test videos."""
        pool = pool_of(self.cache, "test", self.layers.values())
        data = fingerprint(self.cache, pool)
        if note := prompt_note(run, self.cache, self.layers):
            reporter.say(note)
            data += json.dumps(self.record.layers["clip"].get("prompts"))
        if run.read_json(RESULTS).get("data") != data:
            model, protocol = Model.trained(self.cache, run, self.machine), _test_protocol(pool, reporter)
            scored = score_model(model, pool, protocol, reporter) if protocol else ()
            run.write_scores(RESULTS, (score for score, _ in scored), data=data)

    def _record(self) -> Record:
        cache, plan = self.cache, self.plan
        inputs = inputs_for(cache, self.layers, self.settings, len(plan.train.classes))
        return Record(
            version=version("fsar"),
            settings=json.loads(json.dumps(self.settings.flat())),
            plan=plan.to_json(),
            dataset=cache.dataset,
            cache=str(cache.location),
            data=fingerprint(cache, plan.train, plan.val),
            layers={kind: dict(settings) for kind, settings in inputs.layers.items()},
            shapes={name: list(shape) for name, shape in inputs.shapes.items()},
            code=code_hash(self.settings.head_class),
            origin=self.settings.definition.origin,
        )

    def _checked(self, run: Run) -> Run:
        """The run with this job's head. A run of other settings, code or data is refused."""
        run = _with_head(run, self.settings.definition)
        have, want = _identity(run.record, run.settings), _identity(self.record, self.settings)
        if have["settings"] != want["settings"]:
            raise _other_run(run, schema.differences(have["settings"], want["settings"]))
        run.require_same_code()
        if (note := prompt_note(run, self.cache, self.layers)) and not run.finished:
            raise FsarError(f"A run cannot change its prompts midway. {note}")
        for each in (*have["layers"].values(), *want["layers"].values()):
            each.pop("prompts", None)
        if have != want:
            raise FsarError(
                f"The run {run.path} was trained on other videos, features or views than "
                f"{self.cache.location} has now. Choose another --out, or score the run on this "
                f"cache with `{fsar_command('eval', run.path, '--cache', self.cache.location)}`."
            )
        return run


def _with_head(run: Run, method: Method) -> Run:
    if not run.has_head(method):
        raise _other_run(run, f"method is {run.method}, not {method.name}")
    return open_run(run, method)


def _resumed(run: Run, values: Mapping[str, Any]) -> Settings:
    """Return the run's recorded settings for this machine. Refuse `values` that differ from them."""
    named = "method" in values or "/" in str(values.get("recipe"))
    given = with_recipe(values if named else {"method": run.definition, **values})
    settings = _with_head(run, given["method"]).settings
    recorded, wanted = settings.flat(), settings.updated(given).flat()
    worked_out = {key: run.record.plan[key] for key in ("steps", "ways", "queries") if recorded[key] is None}
    if run.record.plan.get("interval"):  # its `steps` are only a limit
        worked_out.pop("steps", None)
    have = recorded | {key: value for key, value in worked_out.items() if wanted[key] is not None}
    if have != wanted:
        raise _other_run(run, schema.differences(have, wanted))
    return settings.updated({key: given[key] for key in field_names(MachineSettings) if key in given})


def _other_run(run: Run, difference: str) -> FsarError:
    return FsarError(
        f"{run.path} holds another run, whose {difference}. It is left alone: choose another --out, or "
        "leave --out out to get a folder of its own."
    )


def _identity(record: Record, settings: Settings) -> dict[str, Any]:
    """Return everything that affects a run's weights, besides the code of its head."""
    return {
        "settings": settings.flat(),
        # Any run can score int8 patches, say, but they train to other weights.
        "layers": {kind: schema.essential(each) for kind, each in record.layers.items()},
        "data": record.data,
        "views": record.plan["views"],
    }


def _folder_name(record: Record, settings: Settings) -> str:
    identity = _identity(record, settings) | ({"code": record.code} if record.code else {})
    digest = hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()
    return re.sub(r"[^\w.-]+", "-", f"{record.dataset}-{record.settings['method']}-{digest[:8]}")


def _test_protocol(pool: EpisodePool, reporter: Reporter) -> Protocol | None:
    """5-way, 1-shot and 5-shot, or as much of that as the test split can fill."""
    ways = min(WAYS, len(pool.classes))
    try:
        pool.check(max(ways, 2), 1)
    except FsarError as error:
        reporter.say(f"There is no test score. {error if pool.classes else 'The cache has no test split.'}")
        return None
    if ways < WAYS:
        reporter.say(f"There are {ways} test classes, so the test is {ways}-way.")
    return Protocol(ways=(ways,)).with_default_shots(None, pool, reporter)
