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


def test_latex_uses_booktabs_and_marks_the_best_score_of_each_column():
    rows = [
        ["9.9 (published)", "80.0", "-", "-", ""],
        ["a", "9.5 ± 0.3 (published 99.0)", "70.1 ± 0.2", "failed", "17.00"],
        ["b ± c", "77.0 ± 0.3", "70.1 ± 0.4 (sd 0.1)", "60.0 ± 0.1", "0.50"],
    ]
    assert to_latex(["", "1.0 x", "y", "z", "Parameters"], rows).splitlines()[1:-1] == [
        r"\toprule",
        r" & 1.0 x & y & z & Parameters \\",
        r"\midrule",
        r"9.9 (published) & \textbf{80.0} & - & - &  \\",
        r"a & 9.5 $\pm$ 0.3 (published 99.0) & \textbf{70.1} $\pm$ 0.2 & failed & 17.00 \\",
        r"b $\pm$ c & 77.0 $\pm$ 0.3 & \textbf{70.1} $\pm$ 0.4 (sd 0.1) & 60.0 $\pm$ 0.1 & 0.50 \\",
        r"\bottomrule",
    ]
