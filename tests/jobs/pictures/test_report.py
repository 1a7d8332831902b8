"""`fsar report`: what is on the page, for every method and whatever is missing."""

import json
import shutil
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import pytest

from fsar.jobs.pictures.report import report
from fsar.jobs.pictures.reported_runs import collect_runs
from fsar.jobs.pictures.score_tables import group_scores, most_confused_pairs
from fsar.stores.writer import open_writer
from fsar.train.evaluation.evaluate import evaluate
from fsar.train.fit.training import train
from fsar.train.heads import METHODS
from fsar.train.runs import RESULTS, open_run
from tests.factories.caches import make_cache
from tests.factories.runs import BRIEF
from tests.jobs.extract.test_run import fsar

SCORES = {"scores", "classes", "confusions"}
HOSTILE = ["<script>alert(1)</script>", "$x$ & $\\frac", "_hidden", "挥手", '"><img src=x>{{ 7 * 7 }}']


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(path.read_text(encoding="utf-8"))
        self.text = " ".join(" ".join(self.texts).split())
        self.sections = {attributes["id"] for tag, attributes in self.tags if tag == "section"}

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts.append(data)


def small_cache(path, **more):
    return make_cache(
        path, **{"clips": 3, "noise": 2, "layers": {"motion.grid": {"sampling": "grid"}}} | more
    )


def run_of(cache, out, method):
    settings = BRIEF | {"require_gain": False} if METHODS[method].trainable else {}
    return train(cache, out, method=method, **settings)


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return small_cache(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="module")
def trokens(cache, tmp_path_factory):
    return run_of(cache, tmp_path_factory.mktemp("runs") / "trokens", "trokens")


@pytest.mark.parametrize(
    ("method", "sections", "said"),
    [
        ("fused", {"training", "episode", "attention"}, "its class"),
        ("trokens", {"training", "episode", "attention"}, "frames Bi-MHM"),
        ("tats", {"training", "episode", "attention"}, "frames Bi-MHM"),
        ("mvp-shot", {"training", "episode"}, "level3 OTAM"),
        ("clip-fsar", {"training", "episode"}, "frames OTAM"),
        ("clip-freeze", {"episode"}, "frames OTAM"),
        ("dino-freeze", {"episode"}, "frames Bi-MHM"),
        ("clip-zero-shot", set(), "not trained"),
    ],
)
def test_each_method_has_the_sections_of_its_parts(cache, tmp_path, method, sections, said):
    run = run_of(cache, tmp_path / "run", method)
    assert fsar("report", run.path).stdout == f"{run.path / 'report.html'}\n"
    page, (score,) = Page(run.path / "report.html"), run.results
    assert page.sections - {"mistakes"} == SCORES | sections
    assert ("mistakes" in page.sections) == (score.accuracy < 100)
    assert said in page.text
    used = "used" if score.uses_class_names else "not used"
    assert f"{score.accuracy:.1f}% ± {score.ci95:.1f} class names {used} coverage 100%" in page.text
    links = [value for _, each in page.tags for key, value in each.items() if key in ("src", "href")]
    assert all(link.startswith("data:") or link[1:] in page.sections for link in links)


OWN_HEAD = """
import fsar
from fsar.train.parts.matching import Match


class NAME(fsar.ClipFreeze):
    def matches(self, *episode):
        distances = super().matches(*episode)["frames"].distances
        return {"<b>NAME's cue": Match(distances, lambda d: d.mean((-2, -1)))}
"""


def test_the_page_says_why_a_run_kept_its_untrained_classifier(cache, tmp_path):
    run = train(cache, tmp_path / "untrained", depth=0, rate=0, **BRIEF)
    page = Page(report([run.path], tmp_path / "page.html"))
    assert "Keeping the untrained classifier, since training did not clearly beat it" in page.text
    assert "attention" not in page.sections
    assert "learned cue" not in page.text
    run = train(cache, tmp_path / "kept", require_gain=False, **BRIEF)
    assert "learned cue, velocity 3 OTAM" in Page(report([run.path], tmp_path / "kept.html")).text


def test_runs_of_own_heads_show_scores_until_their_classes_are_named(cache, tmp_path):
    runs, flags = [], []
    for name in ("First", "Second"):
        (tmp_path / f"{name}.py").write_text(OWN_HEAD.replace("NAME", name))
        flags += ["--method", f"{tmp_path / name}.py:{name}"]
        runs.append(train(cache, tmp_path / name, method=flags[-1]).path)
    said = fsar("report", *runs).stderr
    assert f"Add --method {flags[1]}" in said
    assert "--cache" not in said
    assert Page(runs[0] / "report.html").sections == SCORES
    fsar("report", *runs, *flags)
    page = Page(runs[0] / "report.html")
    assert page.sections == SCORES | {"mistakes", "episode"}
    assert {"<b>First's cue", "<b>Second's cue"} <= set(page.texts)
    tags = [tag for tag, _ in page.tags]
    assert (tags.count("image"), tags.count("circle")) == (4, 0)
    assert "episode" in Page(report(runs[1], method=flags[3])).sections


def test_names_stay_text(tmp_path):
    with open_writer(small_cache(tmp_path / "cache").location) as writer:
        for each, name in zip(writer.manifest.classes[-5:], HOSTILE, strict=True):
            each.name = name
        for row in writer.manifest.rows:
            row.id = f"<script>{row.id}"
        writer.save()
    run = run_of(tmp_path / "cache", tmp_path / "<script>_$x$ 走", "trokens")
    page = Page(report(run))
    assert {*HOSTILE, run.path.name} <= set(page.texts)
    assert "mistakes" in page.sections
    assert "script" not in {tag for tag, _ in page.tags}
    assert all(each["src"].startswith("data:") for tag, each in page.tags if tag == "img")


def test_without_the_cache_the_run_folder_still_shows(tmp_path):
    run = run_of(small_cache(tmp_path / "cache"), tmp_path / "run", "trokens")
    (tmp_path / "cache").rename(tmp_path / "moved")
    assert "There is no fsar cache at" in fsar("report", run.path).stderr
    page = Page(run.path / "report.html")
    assert page.sections == SCORES | {"training"}
    assert "Left out of this page A run The mistakes, the episode and the attention" in page.text
    assert {"episode", "attention"} < Page(report([run], cache=tmp_path / "moved")).sections


def test_only_runs_on_the_same_videos_stand_together(cache, trokens, tmp_path):
    other = small_cache(tmp_path / "other", clips=4)
    runs = [
        trokens,
        run_of(other, tmp_path / "a/run", "clip-freeze"),
        run_of(cache, tmp_path / "b/run", "clip-freeze"),
    ]
    sets = group_scores(collect_runs([*runs, open_run(trokens.path)], None))
    assert [[entry.name for entry, _ in task.scored] for (task,) in sets] == [["trokens", "b/run"], ["a/run"]]


def test_another_cache_is_scored_and_the_run_left_as_it_was(trokens, tmp_path):
    other, before = small_cache(tmp_path / "other", clips=4, seed=1), trokens.results
    (entry,) = collect_runs([trokens], other)
    assert entry.scores == evaluate(trokens, other, shots=1) != before == trokens.results


def test_a_cache_with_other_features_is_named_on_the_page(trokens, tmp_path):
    other = small_cache(tmp_path / "other", layers={"appearance": {"weights": "d2"}})
    page = Page(report([trokens], tmp_path / "page.html", other))
    assert "holds other features" in page.text
    assert page.sections == SCORES | {"training"}


def test_an_unfinished_run_does_not_look_at_the_test_classes(trokens, tmp_path):
    shutil.copytree(trokens.path, tmp_path / "run", ignore=shutil.ignore_patterns(RESULTS))
    page = Page(report(tmp_path / "run"))
    assert page.sections == {"training", "episode", "attention"}
    assert "training is unfinished" in page.text
    assert "val split" in page.text
    assert "test_1" not in page.text


def test_classes_and_mistakes_are_ranked(trokens, tmp_path):
    confusion = np.eye(200, dtype=int) * 10
    confusion[7, [7, 150]], confusion[9, [9, 3]], confusion[11, 11] = (1, 3), (6, 4), 0
    score = replace(trokens.results[0], classes=[f"c{n}" for n in range(200)], confusion=confusion.tolist())
    assert most_confused_pairs(score) == [("c7", "c150", 75), ("c9", "c3", 40)]
    run = open_run(shutil.copytree(trokens.path, tmp_path / "run"))
    run.write_json(RESULTS, {"scores": [score.to_json(by_class=True)]})
    page = Page(report(run))
    assert "Class A run c7 25 c9 60 c0 100" in page.text
    assert "c7 taken for c150 75.0%" in page.text
    assert sum(tag == "td" for tag, _ in page.tags) == 199


def test_only_an_unchanged_report_is_replaced(trokens, tmp_path):
    out = tmp_path / "index.html"
    page = report(trokens, out).read_text(encoding="utf-8")
    fsar("report", trokens.path, "-o", out)
    for mine in ("<h1>My notes on fsar</h1>", page.replace("</h1>", " (my remarks)</h1>")):
        out.write_text(mine, encoding="utf-8")
        assert "replaces only" in fsar("report", trokens.path, "-o", out, status=2).stderr
        assert out.read_text(encoding="utf-8") == mine


@pytest.mark.parametrize(
    ("name", "keys", "value"),
    [
        ("metrics.json", ["curves"], [1]),
        ("metrics.json", ["curves", "train/loss"], [1, 2]),
        ("metrics.json", ["curves", "train/loss", 0, 1], "high"),
        ("metrics.json", ["curves", "train/accuracy"], []),
        ("metrics.json", ["curves", "val/ci95"], [[0, 1]]),
        ("results.json", ["data"], []),
        ("results.json", ["scores"], 3),
        ("results.json", ["scores", 0, "accuracy"], None),
        ("results.json", ["scores", 0, "confusion"], [[1]]),
        ("run.json", ["settings"], {}),
        ("run.json", ["plan"], {}),
        ("run.json", ["cache"], 3),
        ("run.json", ["layers"], {}),
        ("run.json", ["shapes"], []),
    ],
)
def test_a_misshapen_file_of_the_run_is_named(trokens, tmp_path, name, keys, value):
    file = shutil.copytree(trokens.path, tmp_path / "run") / name
    place = content = json.loads(file.read_text())
    for key in keys[:-1]:
        place = place[key]
    place[keys[-1]] = value
    file.write_text(json.dumps(content))
    assert f"{file} is damaged" in fsar("report", file.parent, status=1).stderr


def test_refusals_write_nothing(trokens, tmp_path):
    record = (trokens.path / "run.json").read_bytes()
    assert "ends in .html" in fsar("report", trokens.path, "-o", trokens.path / "run.json", status=2).stderr
    assert (trokens.path / "run.json").read_bytes() == record
    out = ("-o", tmp_path / "page.html")
    assert "is not a run" in fsar("report", trokens.path, tmp_path, *out, status=1).stderr
    assert "no fsar cache" in fsar("report", trokens.path, "--cache", tmp_path, *out, status=1).stderr
    assert not any(tmp_path.iterdir())


def test_an_unmarked_report_in_the_run_folder_is_kept_under_another_name(cache, tmp_path):
    run = run_of(cache, tmp_path / "run", "clip-zero-shot")
    for text in ("of the release", "with my remarks"):
        (run.path / "report.html").write_text(text)
        assert "report-old-" in fsar("report", run.path).stderr
    assert Page(report(run)).sections >= SCORES
    kept = [path.read_text() for path in sorted(run.path.glob("report-*"))]
    assert kept == ["of the release", "with my remarks"]


def test_a_place_that_cannot_be_written_is_refused_before_any_scoring(trokens, monkeypatch):
    monkeypatch.setattr("fsar.jobs.pictures.report.collect_runs", None)
    out = trokens.path / "run.json" / "page.html"
    assert "not a writable folder" in fsar("report", trokens.path, "-o", out, status=1).stderr
