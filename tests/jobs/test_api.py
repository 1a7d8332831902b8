import inspect
import json
import os
import re
import subprocess
import sys
from dataclasses import make_dataclass
from pathlib import Path

import pytest
from click.testing import CliRunner

import fsar
from fsar.cli import main
from fsar.jobs.commands.extract import extract_command
from fsar.pipeline.settings import FeatureSettings
from tests.factories.videos import moving_texture, write_video

MANUAL = Path(__file__).resolve().parents[2] / "docs" / "python.md"
WITH_TINY_MODELS = """
import json, runpy, sys
from fsar.pipeline.settings import PRESETS, FeatureSettings
PRESETS["lite"] = PRESETS["accurate"] = FeatureSettings.preset("lite", **json.loads(sys.argv[1]))
runpy.run_path("script.py", run_name="__main__")
"""


def test_the_manuals_examples_run_as_one_script_without_a_main_guard(tiny, tmp_path, monkeypatch):
    actions = {"train": ["run", "sit", "jump"], "val": ["kick", "throw"], "test": ["wave", "clap"]}
    seeds = iter(range(100))

    def clip(path, count=8):
        write_video(tmp_path / path, moving_texture(count, seed=next(seeds)), fps=10)

    for split, names in actions.items():
        for name, take in ((name, take) for name in names for take in range(3)):
            clip(f"clips/{split}/{name}/{take}.mp4")
    for path in ("examples/wave/1", "examples/wave/2", "examples/clap/1", "examples/clap/2", "new"):
        clip(f"{path}.mp4")
    clip("long.mp4", 30)
    examples = re.findall(r"^```python\n(.*?)^```", MANUAL.read_text(), re.DOTALL | re.MULTILINE)
    (own_file,) = (each for each in examples if each.startswith("# my_head.py"))
    examples.remove(own_file)
    (tmp_path / "my_head.py").write_text(own_file)
    (tmp_path / "script.py").write_text("\n".join(['print("started")', *examples]))
    models = {name: getattr(tiny, name) for name in ("dino", "clip", "points", "clusters")}

    done = subprocess.run(
        [sys.executable, "-c", WITH_TINY_MODELS, json.dumps(models)],
        cwd=tmp_path,
        env=os.environ | {"XDG_CACHE_HOME": str(tmp_path / "user-cache")},
        capture_output=True,
        text=True,
    )

    assert done.returncode == 0, done.stderr
    assert done.stdout.count("started") == 1
    for words in ("Leave-one-out accuracy", "fused, test, 2-way", "mean-frame, test, 2-way"):
        assert words in done.stdout
    own = fsar.open_run(tmp_path / "runs/mean-frame")
    assert len(own.curves["train/loss"]) > 1
    assert own.read_tensors("weights.safetensors")["project.weight"].shape == (64, 16)
    with pytest.raises(fsar.FsarError, match="mean-frame"):  # it is not registered in this process
        fsar.Classifier(own)
    assert "--preset lite" in fsar.open_cache(tmp_path / "cache").extract_command()
    monkeypatch.chdir(tmp_path)
    (command,) = re.findall(r"^```sh\nfsar (.*)", MANUAL.read_text(), re.MULTILINE)
    assert "Sharper, test, 2-way" in CliRunner().invoke(main, command).stdout


def test_importing_fsar_and_its_commands_loads_no_torch():
    code = "import sys, fsar, fsar.cli; fsar.open_cache, fsar.extract; assert 'torch' not in sys.modules"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_every_public_name_is_found_and_documented():
    import fsar.train.fit.training

    assert fsar.train_head is fsar.train.fit.training.train
    for name in fsar.__all__:
        assert callable(getattr(fsar, name))
        assert re.search(rf"`{name}\b", MANUAL.read_text())
    assert not hasattr(fsar, "nothing")


def test_extract_takes_the_flags_of_the_command(tmp_path, monkeypatch):
    keywords = {*inspect.signature(fsar.extract).parameters, *vars(FeatureSettings())}
    assert {each.name for each in extract_command.params} - keywords == {"dry_run", "as_json"}

    write_video(tmp_path / "wave/1.mp4")
    monkeypatch.setattr("fsar.jobs.extract.run.extract", lambda *arguments: arguments[-1])
    options = fsar.extract("folder", tmp_path, tmp_path / "cache", timeout=5, cpus_per_worker=2)
    assert (options.timeout, options.pool.cpus_per_worker) == (5, 2)


def test_mistakes_are_named(tmp_path):
    class Unfinished(fsar.Head):
        pass

    with pytest.raises(fsar.UsageError, match="Did you mean 'points'"):
        fsar.extract("folder", tmp_path, tmp_path / "cache", point=8)
    with pytest.raises(fsar.UsageError, match="own heads"):
        fsar.register_head("fused")
    with pytest.raises(fsar.UsageError, match="Give the head a name"):
        fsar.register_head(Unfinished)
    with pytest.raises(fsar.UsageError, match="lacks the method `reads`"):
        fsar.register_head("unfinished")(Unfinished)


@pytest.mark.parametrize("column", [{"start": "from", "end": "to (s)"}, ["start=from", "end=to (s)"]])
def test_columns_are_used_and_kept_in_the_caches_command(tmp_path, monkeypatch, column):
    (tmp_path / "a.mp4").touch()
    (tmp_path / "clips.csv").write_text("path,label,from,to (s)\na.mp4,wave,1,2\n")
    monkeypatch.setattr("fsar.jobs.extract.run.extract", lambda *arguments: arguments)
    listing, *_, options = fsar.extract("csv", tmp_path, tmp_path / "cache", column=column)
    assert [video.id for video in listing.videos] == ["wave/a@1-2"]
    assert options.command[-4:] == ["--column", "start=from", "--column", "end=to (s)"]
    again = CliRunner().invoke(extract_command, [*options.command, "--dry-run", "--json"])
    assert json.loads(again.stdout)["splits"]["test"]["videos"] == 1


@pytest.mark.parametrize("setting", ["rate", "device", "method"])
def test_a_head_may_not_take_the_name_of_a_trainers_setting(setting):
    from fsar.train.heads import METHODS

    parent = METHODS["fused"]

    class Own(parent):
        def score(self, *arguments):
            return super().score(*arguments)

        Settings = make_dataclass("Settings", [(setting, float, 0.5)], bases=(parent.Settings,), frozen=True)

    with pytest.raises(fsar.UsageError, match=f"Own has a setting named {setting}"):
        fsar.register_head("own")(Own)
    assert "own" not in METHODS
