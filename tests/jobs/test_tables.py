import csv
import io

from markdown_it import MarkdownIt

from fsar.jobs.tables import to_csv, to_latex, to_markdown

AWKWARD = ["a|b", "*x* _y_ wall_pushups", "<b>&amp;", "[l](u)", "`c` ~~d~~ \\", "$5"]


def test_markdown_cells_read_back_as_the_same_text():
    text = to_markdown(["name", "n"], [[name, 1] for name in [*AWKWARD, "two\nlines"]])
    tokens = MarkdownIt().enable(["table", "strikethrough"]).parse(text)
    cells = [token.children for token in tokens if token.type == "inline"][2::2]
    assert {child.type for cell in cells for child in cell} == {"text"}
    assert ["".join(child.content for child in cell) for cell in cells] == [*AWKWARD, "two lines"]


def test_csv_has_no_formulas_and_keeps_numbers():
    rows = [["=1+1", -1.5], [" @x", 2], ["-a", None], ['q,"r"\rs', 0]]
    assert list(csv.reader(io.StringIO(to_csv(["+h", "n"], rows)))) == [
        ["'+h", "n"],
        ["'=1+1", "-1.5"],
        ["' @x", "2"],
        ["'-a", ""],
        ['q,"r"\ns', "0"],
    ]


def test_latex_specials_are_escaped():
    lines = to_latex(["a", "b"], [["[x] 5% & \\y_{z}", "1 ± 2 --"]], ["#1"]).splitlines()
    assert lines[4] == r"{[}x] 5\% \& \textbackslash{}y\_\{z\} & 1 $\pm$ 2 -{}- \\"
    assert lines[-1] == r"\#1"
