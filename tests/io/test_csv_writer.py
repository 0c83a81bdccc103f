import csv
import random

import pytest

from yolo_ext.io.csv_writer import open_csv


def write_and_read(path, rows, delimiter):
    with open_csv(path, ["=header", "x;=header"]) as write_row:
        for row in rows:
            write_row(row)
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file, delimiter=delimiter))


@pytest.mark.parametrize("delimiter", [",", ";", "\t"])
def test_no_text_cell_starts_a_formula_under_any_delimiter(tmp_path, delimiter):
    rng = random.Random(0)
    rows = [["".join(rng.choices('=+-@;,"\t\r\n a', k=rng.randrange(6))) for _ in range(3)] for _ in range(3000)]
    cells = write_and_read(tmp_path / "table.csv", [["x;=2+2;.jpg"] * 3, *rows], delimiter)
    assert len(cells) > 3000
    assert not [cell for row in cells for cell in row if cell.lstrip(" ").startswith(tuple("=+-@"))]


def test_numbers_and_other_text_are_unchanged(tmp_path):
    row = ["线路 一/a-1;b,c=2.jpg", -91.5, None, "x;=2+2;.jpg"]
    expected = ["线路 一/a-1;b,c=2.jpg", "-91.5", "", "x;'=2+2;.jpg"]
    assert write_and_read(tmp_path / "table.csv", [row], ",")[1] == expected
