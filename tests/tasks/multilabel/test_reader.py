import openpyxl
import pytest
from blobs import blob, save, write_scans

from yolo_ext.data.dataset import read_dataset
from yolo_ext.data.prepare import prepare
from yolo_ext.errors import InputError
from yolo_ext.tasks.multilabel.labels import read_attributes

EXPECTED = (["green", "blue"], {"scan0": [0, 1], "scan1": [1, -1], "scan2": [-1, 0]})


def read_values(data):
    names, splits = read_dataset(data)
    images = [image for split in splits.values() for image in split]
    return names, {image.stem: read_attributes(image, len(names)).tolist() for image in images}


@pytest.fixture
def prepare_table(tmp_path):
    write_scans(tmp_path / "scans", 3)

    def prepare_table(text, **arguments):
        (tmp_path / "table.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_values(prepare(tmp_path / "scans", tmp_path / "out", labels=tmp_path / "table.csv", **arguments))

    return prepare_table


@pytest.mark.parametrize(
    "text",
    [
        "image,green,blue\nscan0.png,0,1\nscan1.png,1,\nscan2.png,,0\n",
        "\ufeffimage;green;blue\r\nscan0.png;0;1,0\r\n\r\nscan1.png;1\r\n;;\r\nscan2.png;;0",
        "sep=\t\nfile\tgreen\tblue\nSCAN0.JPG\t0.0\t1.00E+00\nscan1\t1.0\tNaN\nC:\\old\\scan2.png\tN/A\t0.0\n",
        "Study of 2024, second reading,,\n\n name , green , blue \nscan0, no, Yes\nscan1, TRUE, ?\nscan2,,false",
        ',green,age,image,blue,note\n0,0,57,scan0.png,1,"a, b"\n1,1,61,scan1.png,,\n2,,40,scan2.png,0,c\nSum,1,,,1,\n',
        "image,green,blue\nmissing.png,,\nscan0.png,0,\nscan0.png,0,1\nimage,green,blue\nscan1.png,1,\nscan2.png,-,0\n",
    ],
)
def test_table_dialects_give_the_same_values(text, prepare_table):
    assert prepare_table(text) == EXPECTED


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("image,green\nscan0.png,0\nscan1.png,1\nscan2.png,2\n", "row 4: green is '2'"),
        ("image,green\nscan0.png,0\nscan0.png,1\n", "row 3: scan0.png has green as both 0 and 1"),
        ("image,green,Green\nscan0.png,0,1\n", "two columns"),
        ("scan0.png,0\nscan1.png,1\n", "names the columns"),
        ("image,green\nother.png,0\n", "no column names the source's images"),
        ("image,shape\nscan0.png,oval\n", "shape does not hold 0 and 1"),
        ("image,green\nscan0.png,0\n".encode("utf-16"), "UTF-8"),
    ],
)
def test_an_ambiguous_table_is_refused(text, message, prepare_table, tmp_path):
    with pytest.raises(InputError, match=message):
        prepare_table(text)
    assert not (tmp_path / "out").exists()


def test_drop_rename_a_split_column_and_an_image_without_a_row(prepare_table, tmp_path, capsys):
    text = "image,set,margin,grade\nscan0.png,test,1,0\nscan1.png,Train,0,2\n"
    assert prepare_table(text, drop="Grade", rename="margin:boundary") == (["boundary"], {"scan0": [1], "scan1": [0]})
    assert (tmp_path / "out/images/test/scan0.png").is_file()
    assert "scan2.png: no row of" in capsys.readouterr().out


def test_a_workbook_with_a_title_numeric_stems_and_an_unrelated_sheet(tmp_path):
    for name in ("007", "008"):
        save(tmp_path / f"scans/{name}.png", blob(int(name))[0])
    workbook = openpyxl.Workbook()
    workbook.active.append(["About these scans"])
    sheet = workbook.create_sheet("Readings")
    for row in (["Readings"], [], [None, "case", "shape", "钙化"], [None, 7, 1, None], [None, 8, False, 1.0]):
        sheet.append(row)
    workbook.save(tmp_path / "table.xlsx")
    data = prepare(tmp_path / "scans", tmp_path / "out", labels=tmp_path / "table.xlsx")
    assert read_values(data) == (["shape", "钙化"], {"007": [1, -1], "008": [0, 1]})
    (tmp_path / "table.xlsx").write_bytes(b"not a workbook")
    with pytest.raises(InputError, match="unreadable workbook"):
        prepare(tmp_path / "scans", tmp_path / "out", labels=tmp_path / "table.xlsx")


def test_label_directories_and_the_prepared_dataset_give_the_same_values(tmp_path):
    write_scans(tmp_path / "source/images", 3)
    box = " 0.5 0.5 0.2 0.2\n"
    files = {"boundary_labels/scan0": f"1{box}", "shape_labels/scan0": f"0{box}", "boundary_labels/scan1": ""}
    for name, text in (files | {"shape_labels/scan1": f"0{box}1{box}", "shape_labels/scan2": f"0{box}"}).items():
        (tmp_path / "source" / name).parent.mkdir(exist_ok=True)
        (tmp_path / f"source/{name}.txt").write_text(text)
    expected = (["boundary", "shape"], {"scan0": [1, 0], "scan1": [-1, 1], "scan2": [-1, 0]})
    assert read_values(prepare(tmp_path / "source", tmp_path / "out")) == expected
    assert read_values(prepare(tmp_path / "out", tmp_path / "second", resplit=True)) == expected


def test_real_breast_scans(real_data, tmp_path):
    directory = real_data / "breast-usg"
    names, values = read_values(prepare(directory, tmp_path / "out", labels=directory / "attributes.csv"))
    assert names == ["boundary", "calcification", "shape"] and len(values) == 256
    assert [[column.count(v) for v in (1, -1)] for column in zip(*values.values(), strict=True)] == [
        [137, 4],
        [25, 6],
        [140, 4],
    ]
    with pytest.raises(InputError, match="drop="):
        prepare(directory, tmp_path / "out-xlsx", labels=directory / "clinical-data.xlsx")


@pytest.mark.parametrize("column_name", ["split", "fold 1"])
@pytest.mark.parametrize("cell", ["", "trian"])
def test_an_invalid_split_cell_is_reported_and_the_other_rows_keep_their_split(
    column_name, cell, prepare_table, tmp_path, capsys
):
    prepare_table(f"image,green,{column_name}\nscan0.png,1,train\nscan1.png,0,{cell}\nscan2.png,1,Test\n")
    splits = read_dataset(tmp_path / "out").splits
    assert {image.stem: split for split in splits for image in splits[split]} == {"scan0": "train", "scan2": "test"}
    assert f"row 3: the split of scan1.png is '{cell}'" in capsys.readouterr().out


def test_a_table_may_mark_only_the_held_out_images(prepare_table, tmp_path):
    assert len(prepare_table("image,green,split\nscan0.png,1,\nscan1.png,0,\nscan2.png,1,test\n")[1]) == 3
    assert (tmp_path / "out/images/test/scan2.png").is_file()


def test_an_image_in_two_splits_is_refused(prepare_table):
    with pytest.raises(InputError, match=r"row 3: scan0\.png is in both train and val"):
        prepare_table("image,green,split\nscan0.png,1,train\nscan0.png,1,val\n")
