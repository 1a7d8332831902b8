import json
from dataclasses import dataclass

import pytest

from fsar.errors import UsageError
from fsar.train.fit.step import rate_factor
from fsar.train.heads import METHODS
from fsar.train.settings.parsing import field_names, merge, parse_assignments, read_config
from fsar.train.settings.recipes import RECIPES
from fsar.train.settings.run_settings import TrainSettings, resolve, setting_names


@pytest.mark.parametrize("method", METHODS)
def test_settings_have_one_owner_each_and_survive_json(method):
    names = setting_names(method)
    assert len(names) == len(set(names))
    settings = resolve({"method": method})
    assert resolve(json.loads(json.dumps(settings.flat()))) == settings


def test_text_from_the_command_line_is_converted():
    typed = [
        "method=mvp-shot",
        "rate=1e-4",
        "levels=[1, 3]",
        "alpha=1,2,0.5",
        "psti=off",
        "max-grad-norm=none",
    ]
    settings = resolve(parse_assignments([*typed, "milestones=0.5", "clip='ViT-B/16'"]))
    assert (settings.head.levels, settings.head.alpha, settings.head.psti) == ((1, 3), (1, 2, 0.5), False)
    assert settings.training == TrainSettings(rate=1e-4, max_grad_norm=None, milestones=(0.5,))
    assert settings.layers.clip == "ViT-B/16"


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.toml", "\ufeffrate = 1e-4\r\nweight-decay = 0\r\nlevels = [2]\r\n"),
        ("a.YAML", "rate: 1e-4\nweight_decay: 0\nlevels: 2"),
        ("a.json", '{"rate": 0.0001, "weight_decay": 0, "levels": [2]}'),
    ],
)
def test_a_file_gives_the_same_in_each_format(tmp_path, name, text):
    (tmp_path / name).write_text(text, encoding="utf-8")
    common = {"method": "mvp-shot"}
    expected = resolve(common | {"rate": 1e-4, "weight_decay": 0.0, "levels": (2,)})
    assert resolve(common | read_config(tmp_path / name)) == expected


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"wieght_decay": 1}, "Did you mean 'weight_decay'"),
        ({"method": "troken"}, "Did you mean 'trokens'"),
        ({"method": "mvp-shot", "bins": 8}, "setting of .*trokens.*not of mvp-shot"),
        ({"steps": "many"}, "steps cannot be 'many'.*integer"),
        ({"steps": 1.5}, "steps cannot be 1.5"),
        ({"steps": True}, "not a switch"),
        ({"steps": -1}, "at least 0"),
        ({"rate": "nan"}, "finite"),
        ({"schedule": "linear"}, "'cosine' or 'steps'"),
        ({"milestones": [0.8, 0.4]}, "rising"),
        ({"warmup": 100}, "from 0 to 1"),
        ({"recipe": "trokens/hmdb"}, "Did you mean 'trokens/hmdb51'"),
        ({"recipe": "hmdb51"}, "whose recipe"),
    ],
)
def test_a_wrong_setting_is_refused_with_the_reason(values, message):
    with pytest.raises(UsageError, match=message):
        resolve(values)


def test_lr_is_the_rate_and_the_later_of_the_two_wins():
    assert resolve({"lr": "1e-2", "clip-lr": 0}).flat() == resolve({"rate": 1e-2, "clip_rate": 0}).flat()
    assert resolve({"recipe": "trokens/ssv2", "lr": 3}).training.rate == 3
    assert resolve(merge({"lr": 1}, {"rate": 2}, {"lr": 3})).training.rate == 3
    assert resolve(merge({"rate": 1}, {"lr": 2}, {"rate": 3})).training.rate == 3


def test_a_head_keeps_its_own_lr_and_the_limits_of_its_base():
    class Own(METHODS["tats"]):
        @dataclass(frozen=True, kw_only=True)
        class Settings(METHODS["tats"].Settings):
            lr: float = 0.1
            depth: int = 2

    settings = resolve({"method": Own, "lr": 5})
    assert (settings.head.lr, settings.training.rate) == (5, TrainSettings.rate)
    with pytest.raises(UsageError, match="depth must be at least 1, not 0"):
        resolve({"method": Own, "depth": 0})


def test_a_list_of_methods_is_refused_beside_a_recipe():
    with pytest.raises(UsageError, match="is not a method"):
        resolve({"method": ["tats", "trokens"], "recipe": "ssv2"})


def test_an_unreadable_file_is_named(tmp_path):
    (tmp_path / "a.toml").write_text("rate: 3")
    (tmp_path / "b.yaml").write_text("- rate")
    for name in ("a.toml", "b.yaml", "absent.toml"):
        with pytest.raises(UsageError, match=name):
            read_config(tmp_path / name)


@pytest.mark.parametrize("name", RECIPES)
def test_every_value_of_a_recipe_reaches_its_method(name):
    assert resolve({"recipe": name}).flat().items() >= RECIPES[name].items()


def test_a_recipe_gives_way_to_settings_and_can_train_another_method():
    assert resolve({"recipe": "ssv2", "method": "tats", "steps": 7}).training.steps == 7
    settings = resolve({"recipe": "clip-fsar/ssv2", "method": "trokens"})
    assert settings.training.batch == 16
    assert "tune_clip" not in field_names(settings.head)


def test_the_recipes_rates_are_the_released_ones():
    def rates(recipe, *steps):
        training = resolve({"recipe": recipe}).training
        return [training.rate * rate_factor(step, training.steps, training) for step in steps]

    epochs = [0, 2.5, 5, 19.9, 20, 40]  # of 200 episodes
    expected = [1e-6, 4.06e-5, 1e-4, 1e-4, 1e-5, 1e-6]
    assert rates("trokens/hmdb51", *(200 * epoch for epoch in epochs)) == pytest.approx(expected)
    iterations = [700, 1396, 1400, 2100]  # four to an update
    assert rates("clip-fsar/hmdb51", *(i // 4 for i in iterations)) == pytest.approx([1e-5, 1e-5, 1e-6, 1e-7])
