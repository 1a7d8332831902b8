from fsar.stores.groups import recordings, shared_footage
from fsar.stores.manifest import Row


def clip(path, start=None, end=None, label=0, **more):
    return Row(id="", label=label, split="test", path=path, start=start, end=end, **more)


def test_copies_and_stated_groups_are_one_recording():
    rows = [clip("a", digest="1"), clip("b", digest="2"), clip("c", digest="1"), clip("d"), clip("e")]
    rows += [clip("f", group="ann"), clip("g", label=1, group="ann"), clip("h", digest="2", group="bo")]
    assert recordings(rows) == [0, 1, 0, 3, 4, 5, 5, 1]
    assert recordings(rows, also=[(4, 3)])[4] == 3


def test_parts_of_a_file_are_one_recording_unless_told_apart_and_then_only_if_they_do_not_overlap():
    spans = [(None, 9), (1, 2), (8, 10), (10, 12), (11.96, 14), (20, None), (30, 31)]
    assert recordings([clip("a", *span) for span in spans]) == [0] * 7
    apart = [0, 0, 0, 3, 4, 5, 5]
    assert recordings([clip("a", *span) for span in spans], by_file=False) == apart
    assert recordings([clip("a", *span, group=str(n)) for n, span in enumerate(spans)]) == apart


def test_a_file_that_every_class_depends_on_is_divided_into_stretches_of_one_class():
    spans = [(0, 2, 0), (2, 4, 0), (4, 6, 1), (6.1, 8, 1), (8, 10, 0), (12, 14, 1)]
    rows = [clip("a", *span) for span in spans]
    assert recordings(rows) == [0, 0, 2, 2, 4, 5]
    assert recordings([*rows, clip("b", 0, 1), clip("b", 5, 6)]) == [0, 0, 2, 2, 4, 5, 6, 6]
    assert recordings([*rows, *(clip("b", n, n + 1) for n in range(3))]) == [0] * 6 + [6] * 3
    assert recordings([*rows, clip("b", 0, 1), clip("b", 5, 6, 1)]) == [0] * 6 + [6] * 2


def test_an_overlap_with_another_class_is_shared_footage_but_joins_no_recordings():
    rows = [clip("a", 0, 2), clip("a", 1, 5, label=1), clip("a", 4, 6)]
    assert recordings(rows, by_file=False) == [0, 1, 2]
    assert shared_footage(rows) == [(0, 1), (1, 2)]


def test_parts_of_a_copied_file_overlap_as_those_of_the_file_do():
    rows = [clip("a", 0, 2, file_digest="x"), clip("b", 1, 3, file_digest="x"), clip("c", 1, 3)]
    assert shared_footage(rows) == [(0, 1)]
