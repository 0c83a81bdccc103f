import re

from yolo_ext.metrics.table import Table

TABLE = Table("50% & more", ["name", "AP"], [["[x](y) | <b>_\\input{a}\n\x1b", "1.0 ± 0.1"]], ["#1 $2"])


def split_lines(text):
    """Return the lines without the padding of their cells."""
    return [" ".join(line.split()) for line in text.splitlines()]


def test_markdown_shows_names_as_text():
    lines = split_lines(TABLE.to_markdown())
    assert r"| \[x\](y) \| \<b\>\_\\input{a} \\x1b | 1.0 ± 0.1 |" in lines
    assert re.fullmatch(r"\|:-+\|-+:\|", lines[3]) and lines[-2:] == ["", r"- \#1 \$2"]


def test_latex_shows_names_as_text():
    lines = split_lines(TABLE.to_latex())
    name = r"{[}x{]}(y) \textbar{} \textless{}b\textgreater{}\_\textbackslash{}input\{a\} \textbackslash{}x1b"
    assert rf"{name} & 1.0 $\pm$ 0.1 \\" in lines and r"\begin{tabular}{lr}" in lines
    assert r"\caption{50\% \& more}" in lines and r"\par \#1 \$2" in lines


def test_text_has_one_line_per_row_and_no_control_character():
    assert len(TABLE.to_text().splitlines()) == 4 and "\x1b" not in TABLE.to_text()


def test_cells_that_look_like_numbers_are_not_reformatted():
    table = Table("title", ["class", "AP"], [["007", "1.50"], ["1e3", "10.00"]])
    assert table.to_text().splitlines()[1:] == ["class       AP", "007       1.50", "1e3      10.00"]


def test_table_without_rows_keeps_its_header():
    assert Table("title", ["class", "AP"], []).to_text().split() == ["title", "class", "AP"]
