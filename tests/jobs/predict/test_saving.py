import json
import shutil
import subprocess
import sys

import pytest
import safetensors
import torch
from click.testing import CliRunner

import fsar
from fsar.cli import main
from fsar.pipeline.encoders.clip import ClipEncoder
from fsar.train.heads.fused.learned import LearnedCue


def command(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture
def model(support, tmp_path):
    fsar.Classifier().fit(support).save(tmp_path / "model.fsar")
    return tmp_path / "model.fsar"


@pytest.mark.parametrize("method", [None, "fused", "clip-fsar", "dino-freeze"])
def test_a_file_scores_as_its_classifier_on_another_machine(
    method, run_of, support, clips, tiny, tmp_path, monkeypatch
):
    run = method and shutil.copytree(run_of(method).path, tmp_path / "run")
    (support / "falling/1.mp4").unlink()
    classifier, queries = fsar.Classifier(run).fit(support), sorted(clips.glob("*/3.mp4"))
    expected = classifier.predict(queries)
    classifier.save(model := tmp_path / "new/model.fsar")

    with safetensors.safe_open(model, "np") as file:
        (notes,) = file.metadata().values()
    assert json.loads(notes)["classes"] == classifier.classes
    assert '"/' not in notes
    assert ".mp4" not in notes
    for folder in support, tmp_path / "user-cache", *([run] if run else []):
        shutil.rmtree(folder)
    monkeypatch.setattr(ClipEncoder, "constant", lambda *_: pytest.fail("the text tower ran"))
    with pytest.raises(fsar.UsageError, match=r"where they are now with --(dino|clip)"):
        fsar.Classifier.load(model)
    loaded = fsar.Classifier.load(model, dino=tiny.dino, clip=tiny.clip)
    assert loaded.predict(queries) == expected
    assert loaded.durations == pytest.approx([0.8] * 5)
    assert loaded.embedding_digest == classifier.embedding_digest


def test_a_file_needs_the_learned_layers_only_if_a_run_trained_them(support, clips, run_of, monkeypatch):
    classifier, query = fsar.Classifier().fit(support), clips / "falling/3.mp4"
    untrained, trained = classifier.to_bytes(), fsar.Classifier(run_of("fused")).fit(support).to_bytes()

    def with_another_layer(self, *arguments, real=LearnedCue.__init__):
        real(self, *arguments)
        self.later = torch.nn.Linear(1, 1)

    monkeypatch.setattr(LearnedCue, "__init__", with_another_layer)
    assert b"head/learned." not in untrained
    assert fsar.Classifier.from_bytes(untrained).predict(query) == classifier.predict(query)
    with pytest.raises(fsar.FsarError, match=r"does not fit this version.*learned\.later"):
        fsar.Classifier.from_bytes(trained)


def test_the_commands(support, clips, tmp_path):
    model, query = tmp_path / "model.fsar", clips / "falling/3.mp4"
    for _ in range(2):  # its own file is replaced
        fitted = command("fit", "--support", support, "-o", model)
        assert (fitted.exit_code, "of 6 clips" in fitted.stdout) == (0, True)
    saved, direct = (command("predict", *x, query, "--json") for x in ([model], ["--support", support]))
    assert json.loads(saved.stdout) == json.loads(direct.stdout)

    model.write_text("mine")
    refused = command("fit", "--support", support, "-o", model)
    assert (refused.exit_code, model.read_text()) == (2, "mine")
    assert "End its name with .fsar" in command("fit", "--support", support, "-o", query).stderr
    assert "no examples" in command("predict", query).stderr
    assert "There is no file" in command("predict", tmp_path / "gone.fsar", query).stderr


def test_a_file_is_not_taken_for_a_run():
    with pytest.raises(fsar.UsageError, match=r"Open it with `Classifier\.load`"):
        fsar.Classifier("model.fsar")


def test_predict_imports_nothing_that_only_caches_and_clusters_need():
    program = "import sys, fsar; fsar.Classifier; print(*sys.modules)"
    imported = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert {"torch", "zarr", "ray", "dask", "matplotlib"} & {*imported.stdout.split()} == {"torch"}


def test_damaged_and_newer_files_are_refused(model):
    content = model.read_bytes()
    cases = [
        (b"", "not a classifier"),
        (content[:500], "is damaged"),
        (content[:-1], "is damaged"),
        (content[:-1] + bytes([content[-1] ^ 1]), "fails its checksum"),
        (content.replace(b"falling", b"filling"), "fails its checksum"),
        (content.replace(rb"\"format\": 1", rb"\"format\": 2"), "Upgrade fsar"),
    ]
    for changed, words in cases:
        model.write_bytes(changed)
        with pytest.raises(fsar.FsarError, match=rf"model\.fsar .*{words}"):
            fsar.Classifier.load(model)


def test_a_file_never_imports_its_head(support, clips, tmp_path):
    code = tmp_path / "saved_head.py"
    code.write_text("import fsar\nclass Mine(fsar.ClipFreeze):\n    pass\n")
    method, query = f"{code}:Mine", clips / "falling/3.mp4"
    classifier = fsar.Classifier(method=method).fit(support)
    classifier.save(model := tmp_path / "model.fsar")
    assert b"saved_head" not in model.read_bytes()
    with pytest.raises(fsar.FsarError, match="no code that you have not named"):
        fsar.Classifier.load(model)
    with pytest.raises(fsar.UsageError, match="not the same"):
        fsar.Classifier.load(model, method="clip-freeze")
    assert fsar.Classifier.load(model, method=method).predict(query) == classifier.predict(query)
