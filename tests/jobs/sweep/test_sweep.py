import csv
import io
import re
from itertools import product
from pathlib import Path

import pytest
from click.testing import CliRunner

from fsar.cli import main
from fsar.errors import CacheError, FsarError, UsageError
from fsar.jobs.sweep.file import read_sweep
from fsar.jobs.sweep.plan import plan_sweep
from fsar.jobs.sweep.run import run_sweep
from fsar.stores.cache import Cache
from fsar.train.evaluation.evaluate import evaluate
from fsar.train.runs import open_run
from tests.factories.caches import make_cache

SHIPPED = sorted((Path(__file__).parents[3] / "sweeps").glob("*.toml"))
WHOLE = {"train": 30, "val": 30, "test": 30}
FILE = """
shots = [1]
caveat = "Theirs tunes CLIP."
published_with = { clip.model = "tiny-clip" }
[[data]]
name = "hmdb51"
[[row]]
name = "=frozen | 5%"
settings = { method = "clip-freeze" }
published = { hmdb51 = [51.4] }
[[quoted]]
name = "TRX"
published = { hmdb51 = [53.1] }
"""


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def benchmark(path="stores/hmdb51", **options):
    return make_cache(
        path, classes=dict.fromkeys(WHOLE, 5), **{"dataset": "hmdb51", "official": WHOLE} | options
    )


def written(text):
    Path("sweep.toml").write_text(text)
    return "sweep.toml"


def test_published_figures_stand_beside_ours_on_the_whole_benchmark():
    cache = benchmark()
    table = run_sweep(written(FILE), settings={"device": "cpu"})
    (ours,) = evaluate(None, cache, method="clip-freeze", shots=1)
    text = table.render("markdown")
    assert re.search(r"TRX \(published\) +\| 53\.1 ", text)
    assert r"| =frozen \| 5% " in text
    assert f"{ours.accuracy:.1f} ± {ours.ci95:.1f} (published 51.4)" in text
    assert "Theirs tunes CLIP." in text
    assert r"=frozen \textbar{} 5\% &" in table.render("latex")
    quoted, own = csv.DictReader(io.StringIO(table.render("csv")))
    assert (quoted["accuracy"], quoted["published"]) == ("", "53.1")
    assert (own["row"], float(own["accuracy"]), own["published"]) == ("'=frozen | 5%", ours.accuracy, "51.4")


@pytest.mark.parametrize(
    ("cache", "text", "settings", "reason"),
    [
        ({"official": WHOLE | {"train": 60}}, "", {}, "50.0% of the official train split"),
        ({"layers": {"clip": {"model": "other"}}}, "", {}, "model is other, not tiny-clip"),
        ({"dataset": "folder"}, "", {}, "not of that benchmark"),
        ({}, "episodes = 20", {}, "10,000 test episodes"),
        ({}, "", {"metric": "bi-mhm"}, "command line changed metric"),
    ],
)
def test_published_figures_are_withheld_from_anything_else(cache, text, settings, reason):
    benchmark(**cache)
    shown = run_sweep(written(text + FILE), settings=settings).render("markdown")
    assert reason in shown
    assert not re.search(r"TRX|51\.4|Theirs", shown)


def test_seeds_are_averaged_and_finished_runs_skipped(monkeypatch):
    cache = benchmark("mine")
    file = written(
        'split = "val"\nepisodes = 50\nshots = [1, 2]\nseeds = [0, 1]\nrun_for_each_shots = true\n'
        "settings = { val_episodes = 20, rate = 0.01, validations = 1, depth = 2 }\n"
        '[[row]]\nname = "a"\nsettings = { method = "trokens" }\n'
        '[[row]]\nname = "b"\nsettings = { method = "clip-freeze" }'
    )
    options = {"caches": ["mine"], "settings": {"steps": 2}}
    table = run_sweep(file, **options)
    record = table.records[1]
    runs = [open_run(path) for path in record["runs"]]
    assert [(run.settings.training.seed, run.settings.training.shots) for run in runs] == [(0, 2), (1, 2)]
    a, b = (evaluate(run, cache, split="val", shots=2, episodes=50)[0].accuracy for run in runs)
    assert (record["accuracy"], record["seed_deviation"]) == pytest.approx(((a + b) / 2, abs(a - b) / 2**0.5))
    assert not any(run.results for run in runs)  # the test classes were not read
    monkeypatch.setattr(Cache, "stored", None)
    assert run_sweep(file, **options).records == table.records


def test_a_column_is_headed_by_the_shortest_name_that_tells_its_cache_apart():
    datasets = {"a/mine": "folder", "a/same": "csv", "b/same": "folder", "b/x": "hmdb51"}
    datasets |= {"c/half": "ucf101", "c/full": "ucf101"}
    for path, dataset in datasets.items():
        make_cache(path, classes={"test": 5}, clips=2, width=1, dataset=dataset)
    sweep, _ = plan_sweep(written(FILE), caches=list(datasets))
    assert [data.name for data in sweep.data] == ["mine", "a/same", "b/same", "hmdb51", "half", "full"]


def test_a_row_that_mixes_the_versions_of_fused_says_so():
    for name in ("new", "old"):
        make_cache(name, grid=2)
    assert CliRunner().invoke(main, ["drop", "old", "dense"]).exit_code == 0
    file = written('row = [{ name = "Ours", settings = { steps = 0, val_episodes = 2 } }]')
    table = run_sweep(file, caches=["new", "old"]).render("markdown")
    assert "Ours on old is version 1 of fused." in table
    assert "Ours on new" not in table


def test_a_failed_run_does_not_stop_the_others():
    benchmark()
    bad = (
        '[[row]]\nname = "bad"\nsettings = { method = "trokens", rate = 1e30, steps = 3, val_episodes = 9 }\n'
    )
    result = CliRunner().invoke(main, ["sweep", written(FILE.replace("[[row]]", bad + "[[row]]"))])
    assert result.exit_code == 1
    assert re.search(r"\| bad +\| failed ", result.stdout)
    assert "(published 51.4)" in result.stdout
    assert "not finite" in result.stderr
    listed = CliRunner().invoke(main, ["sweep", "sweep.toml", "--dry-run"]).stdout
    assert [line[:5] for line in listed.splitlines()] == ["to do", "done "]


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ('settings = { method = "tats" }', r"fsar extract hmdb51 .*--sampling grid --variant grid"),
        ("settings = { wdth = 8 }", "Row 'last'.*Did you mean 'width'"),
        ('settings = { method = "trokens", delta = 8 }', "Row 'last'.*delta"),
        ("settings = { shots = 6 }", "Row 'last'.*needs 7 clips"),
        ("setings = {}", "Did you mean 'settings'"),
        ("settings = 3", "row 2 settings is wrong"),
        ("published = { hmdb51 = [1, 2] }", "has 2 published figures"),
        ('[[row]]\nname = "last"', "'last' is there twice"),
    ],
)
def test_every_row_is_checked_before_any_is_trained(more, message):
    benchmark()
    with pytest.raises(FsarError, match=message):
        run_sweep(written(f'{FILE}[[row]]\nname = "last"\n{more}'))
    assert not Path("runs").exists()


def test_a_wrong_device_stops_the_whole_sweep():
    benchmark()
    with pytest.raises(UsageError, match="gpu7"):
        run_sweep(written(FILE), settings={"device": "gpu7"})


def test_data_that_is_no_benchmark_is_to_be_extracted_as_a_folder():
    with pytest.raises(CacheError, match=r"fsar extract folder --data data/mine --cache stores/mine$"):
        plan_sweep(written(FILE.replace("hmdb51", "mine")))


def test_a_setting_that_no_row_has_is_refused():
    with pytest.raises(UsageError, match="'bins' is not a setting of any row"):
        run_sweep(written(FILE), settings={"bins": 3})


@pytest.mark.parametrize("file", SHIPPED, ids=lambda file: file.stem)
def test_a_shipped_sweep_is_sound_and_says_what_to_extract(file):
    with pytest.raises(CacheError) as error:
        plan_sweep(file)
    for data in read_sweep(file).data:
        dataset = "folder" if data.name == "learning" else data.name
        assert f"\n  fsar extract {dataset} --data data/{data.name} --cache stores/{data.name}" in str(
            error.value
        )


@pytest.mark.parametrize(
    "file", [file for file in SHIPPED if "table" in file.stem], ids=lambda file: file.stem
)
def test_a_shipped_tables_published_figures_are_the_papers_row_for_row(shared, file):
    paper, number = file.stem.split("-table")
    numeral = number if paper == "trokens" else ["I", "II", "III", "IV", "V", "VI", "VII"][int(number) - 1]
    text = (shared / f"papers/{paper}.txt").read_text(encoding="utf-8")
    table = re.search(rf"^table {numeral}: .*\n\n((?:.+\n)+)", text, re.IGNORECASE | re.MULTILINE)[1]
    printed = [re.findall(r"\d\d\.\d(?! M)", line) for line in table.splitlines()]
    sweep = read_sweep(file)
    places = list(product(sweep.data, sweep.columns))
    ours = [
        [f"{figure:.1f}" for data, column in places if (figure := sweep.published(row, data.name, column))]
        for row in (*sweep.quoted, *sweep.row)
    ]
    assert sorted(ours) == sorted(filter(None, printed))


def test_the_component_ablations_differ_from_row_to_row_on_a_small_cache():
    make_cache("small", layers={"motion.grid": {"sampling": "grid"}})
    for name, count in (("trokens-table4", 5), ("mvp-shot-table3", 8)):
        _, cells = plan_sweep(SHIPPED[0].with_stem(name), caches=["small"], settings={"clip": None})
        assert len({cell.task.out for cell in cells}) == count
