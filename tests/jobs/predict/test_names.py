import pytest

from fsar.jobs.predict.names import are_placeholders


@pytest.mark.parametrize(
    "names",
    [
        "class1 class2",
        "a b",
        "01 02",
        "ClassA ClassB",
        "classa classb",
        "move_1 move_2",
        "my_stuff_a my_stuff_b",
        "n01440764 n01443537",
        "III IV",
        "label_one label_two",
        "aaa bbb",
        "挥手 拍手",
    ],
)
def test_placeholders_are_found(names):
    assert are_placeholders(names.split())


@pytest.mark.parametrize(
    "names",
    [
        "wave clap",
        "wave clap class3",
        "01_run 02_sit",
        "PushUps PullUps",
        "push_in push_up",
        "up down",
        "plié jeté",
        "wave wave_fast",
    ],
)
def test_actions_are_not(names):
    assert not are_placeholders(names.split())
