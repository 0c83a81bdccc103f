import json

import numpy as np
import pytest

from yolo_ext.data.readers.visdrone import NAMES
from yolo_ext.errors import InputError
from yolo_ext.metrics.reference import EvaluationDataset
from yolo_ext.metrics.results import read_results

SIZE = np.array([200, 150])


@pytest.fixture
def reference(street):
    return EvaluationDataset.read(street, "val")


def write_text(folder, stems, rows, line, ending="\n", start=""):
    folder.mkdir()
    for stem, found in zip(stems, rows, strict=True):
        text = start + "".join(line(*row[:5], int(row[5])) + ending for row in found.tolist())
        (folder / f"{stem}.txt").write_bytes(text.encode())
    return folder


def write_json(path, document):
    path.write_text(json.dumps(document))
    return path


def challenge(x, y, w, h, confidence, label):
    return f"{x},{y},{w},{h},{confidence},{label + 1},-1,-1"


def yolo(x, y, w, h, confidence, label):
    return f"{label} {(x + w / 2) / 200} {(y + h / 2) / 150} {w / 200} {h / 150} {confidence}"


def entries(rows, describe):
    return [
        {"bbox": row[:4], "score": row[4], **describe(image, int(row[5]))}
        for image, found in enumerate(rows)
        for row in found.tolist()
    ]


@pytest.mark.parametrize("seed", range(4))
def test_every_format_reads_back_the_same_detections(seed, reference, tmp_path):
    rng, stems = np.random.default_rng(seed), list(reference.by_stem)
    rows = [
        np.column_stack([rng.uniform(0, 70, (n, 4)), np.sort(rng.random(n))[::-1], rng.permutation(n) % 10])
        for n in rng.permutation([0, 3, 12])
    ]
    order = rng.permutation(10).tolist()  # another tool's numbering
    index = {
        "images": [{"id": 50 - i, "file_name": f"C:\\val\\{stem}.JPG"} for i, stem in enumerate(stems)],
        "categories": [{"id": order[i] + 3, "name": name.upper()} for i, name in enumerate(NAMES)],
    }
    by_id = entries(rows, lambda image, label: {"image_id": 50 - image, "category_id": order[label] + 3})
    by_name = entries(rows, lambda i, c: {"image_id": stems[i], "category_id": order[c], "category_name": NAMES[c]})
    renumbered = write_text(tmp_path / "names", stems, rows, lambda *row: yolo(*row[:5], order[row[5]]))
    (renumbered / "classes.txt").write_text("\n".join(NAMES[order.index(i)] for i in range(10)))
    sources = [
        (write_text(tmp_path / "clean", stems, rows, challenge),),
        (write_text(tmp_path / "windows", stems, rows, challenge, ", \r\n\r\n", "\ufeff"),),
        (write_text(tmp_path / "yolo", stems, rows, yolo),),
        (renumbered,),
        (write_json(tmp_path / "whole.json", index | {"annotations": by_id}),),
        (write_json(tmp_path / "ids.json", by_id), write_json(tmp_path / "index.json", index)),
        (write_json(tmp_path / "named.json", by_name),),
    ]
    for first in (0, 1):
        plain = entries(rows, lambda i, c, first=first: {"image_id": stems[i], "category_id": c + first})
        sources.append((write_json(tmp_path / f"from-{first}.json", plain),))
    for path, *annotations in sources:
        detections = read_results(path, reference, *annotations)
        for read, written in zip(detections.numbered_as(reference.names), rows, strict=True):
            np.testing.assert_allclose(read, written, atol=1e-9, err_msg=str(path))
        assert detections.notes == ["1 of 3 images have no result and count as all missed."]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1,2,3,4,0.5,4,-1,-1\n\n1,2,3,0.5", r"a\.txt:3: a row must be `left"),
        ("left,top,w,h,score,category", r"a\.txt:1: a row must be the numbers"),
        ("1,2,3,4,nan,4", "must be the numbers"),
        ("1,5,2,5,3,5,4,5,0,5,4,-1,-1", "a row must be `left"),
        ("1,2,3,4,0.5,12", "category must be from 0 to 11"),
        ("1,2,-3,4,0.5,1", "cannot be negative"),
        ("3 0.5 0.5 0.1 0.1", "save_conf"),
        ("3 50 50 10 10 0.9", "shares of the image"),
        ("10 0.5 0.5 0.1 0.1 0.9", "class must be from 0 to 9"),
    ],
)
def test_a_bad_row_is_named(text, message, reference, tmp_path):
    (tmp_path / "a.txt").write_text(text)
    with pytest.raises(InputError, match=message):
        read_results(tmp_path, reference)


@pytest.mark.parametrize(
    ("names", "message"),
    [([], "no .txt results"), (["a.txt", "z.txt"], "not in split val.*z.txt"), (["1/a.txt", "2/a.txt"], "same image")],
)
def test_a_folder_that_does_not_fit_the_split_is_refused(names, message, reference, tmp_path):
    for name in names:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    with pytest.raises(InputError, match=message):
        read_results(tmp_path, reference)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"image_id": "z"}, "detection 1: the image z is not in"),
        ({"image_id": 17}, "add annotations="),
        ({"category_id": 4}, "counts from 0 or from 1"),
        ({"bbox": [1, 2, 3]}, "bbox must be"),
        ({"score": "high"}, "'high' is not a number"),
    ],
)
def test_bad_json_is_named(change, message, reference, tmp_path):
    entry = {"image_id": "a", "category_id": 0, "bbox": [1, 2, 3, 4], "score": 0.5} | change
    with pytest.raises(InputError, match=message):
        read_results(write_json(tmp_path / "results.json", [entry]), reference)


def test_an_id_with_two_names_is_refused(reference, tmp_path):
    entry = {"image_id": "a", "category_id": 1, "bbox": [1, 2, 3, 4], "score": 0.5}
    path = write_json(tmp_path / "r.json", [entry | {"category_name": "car"}, entry | {"category_name": "van"}])
    with pytest.raises(InputError, match="detection 2: category_id 1 is 'van', but was 'car'"):
        read_results(path, reference)


def write_annotations(path, reference, names, first_id):
    images = [{"id": i, "file_name": image.name} for i, image in enumerate(reference.images, 1)]
    categories = [{"id": i, "name": name} for i, name in enumerate(names, first_id)]
    return write_json(path, {"images": images, "categories": categories})


@pytest.mark.parametrize("class_ids", [[0, 3], [3, 8]])
@pytest.mark.parametrize(("names", "first_id"), [(NAMES, 0), (NAMES, 1), (NAMES[::-1], 1), (("parent", *NAMES), 0)])
def test_sahis_category_names_win_over_the_ids_of_the_annotations(names, first_id, class_ids, reference, tmp_path):
    """The keys are those of SAHI 0.17's result.json."""
    entry = {"image_id": 1, "bbox": [1, 2, 3, 4], "score": 0.5, "segmentation": [], "iscrowd": 0, "area": 12}
    path = write_json(
        tmp_path / "result.json", [entry | {"category_id": i, "category_name": NAMES[i]} for i in class_ids]
    )
    detections = read_results(path, reference, write_annotations(tmp_path / "val.json", reference, names, first_id))
    assert detections.numbered_as(NAMES)[0][:, 5].tolist() == class_ids


@pytest.mark.parametrize(
    ("names", "first_id", "message"),
    [
        (NAMES, 1, r"category_id 0 is not among the class ids \(1, 2"),
        (("parent", *NAMES), 0, "'parent'.*first_class=0"),
    ],
)
def test_zero_based_ids_that_contradict_the_annotations_need_first_class(names, first_id, message, reference, tmp_path):
    entry = {"image_id": 1, "bbox": [1, 2, 3, 4], "score": 0.5}
    path = write_json(tmp_path / "r.json", [entry | {"category_id": i} for i in (0, 3)])
    annotations = write_annotations(tmp_path / "val.json", reference, names, first_id)
    with pytest.raises(InputError, match=message):
        read_results(path, reference, annotations)
    assert read_results(path, reference, annotations, 0).numbered_as(NAMES)[0][:, 5].tolist() == [0, 3]


@pytest.mark.parametrize(("name", "first_class"), [("3", None), ("voiture", 0)])
def test_a_category_name_that_names_no_class_leaves_the_match_to_the_ids(name, first_class, reference, tmp_path):
    entry = {"image_id": 1, "bbox": [1, 2, 3, 4], "score": 0.5, "category_id": 3, "category_name": name}
    annotations = write_annotations(tmp_path / "val.json", reference, NAMES, 0)
    detections = read_results(write_json(tmp_path / "r.json", [entry]), reference, annotations, first_class)
    assert detections.numbered_as(NAMES)[0][:, 5].tolist() == [3]


def test_named_categories_match_placeholder_classes_by_id_and_not_by_first_use(tmp_path):
    reference = EvaluationDataset([tmp_path / "a.jpg"], [f"class_{i}" for i in range(12)], "the split")
    class_ids = np.random.default_rng(0).permutation(12).tolist()
    entry = {"image_id": "a", "bbox": [1, 2, 3, 4], "score": 0.5}
    path = write_json(
        tmp_path / "r.json", [entry | {"category_id": i, "category_name": f"kind {i}"} for i in class_ids]
    )
    assert read_results(path, reference).numbered_as(reference.names)[0][:, 5].tolist() == class_ids


def test_results_with_no_detection_of_any_class_of_the_data_set_are_refused(reference, tmp_path):
    (tmp_path / "a.txt").write_text("1,2,3,4,0.5,0,-1,-1")
    with pytest.raises(InputError, match="ignored or others"):
        read_results(tmp_path, reference)
    (tmp_path / "a.txt").write_text("0 0.5 0.5 0.1 0.1 0.9")
    (tmp_path / "classes.txt").write_text("kite\ncar\n")
    with pytest.raises(InputError, match=r"its detections \(kite\)"):
        read_results(tmp_path, reference)


def test_first_class_settles_an_ambiguous_numbering(reference, tmp_path):
    path = write_json(tmp_path / "r.json", [{"image_id": "a", "category_id": 4, "bbox": [1, 2, 3, 4], "score": 0.5}])
    labels = [read_results(path, reference, first_class=first).numbered_as(NAMES)[0][0, 5] for first in (0, 1)]
    assert [NAMES[int(label)] for label in labels] == ["van", "car"]


def test_a_stem_of_digits_is_found_by_its_number(tmp_path):
    reference = EvaluationDataset([tmp_path / "0007.jpg", tmp_path / "0012.jpg"], ["car"], "the split")
    path = write_json(tmp_path / "r.json", [{"image_id": 12, "category_id": 1, "bbox": [1, 2, 3, 4], "score": 0.5}])
    assert [len(rows) for rows in read_results(path, reference).rows] == [0, 1]


def test_images_that_share_a_stem_are_refused(tmp_path):
    (tmp_path / "a.txt").touch()
    with pytest.raises(InputError, match="share a name"):
        read_results(
            tmp_path, EvaluationDataset([tmp_path / "x" / "a.jpg", tmp_path / "y" / "a.jpg"], ["car"], "the split")
        )


def test_classes_of_one_side_alone_are_reported_and_strangers_refused(reference, tmp_path):
    (tmp_path / "a.txt").write_text("0 0.5 0.5 0.1 0.1 0.9\n1 0.5 0.5 0.1 0.1 0.8")
    (tmp_path / "classes.txt").write_text("kite\nAwning Tricycle\n")
    detections = read_results(tmp_path, reference)
    assert detections.numbered_as(NAMES)[0][:, 5].tolist() == [NAMES.index("awning-tricycle")]
    foreign, lacking = detections.describe_classes(NAMES)
    assert "kite" in foreign and "pedestrian" in lacking and "awning" not in lacking
    with pytest.raises(InputError, match="none of its classes"):
        detections.numbered_as(["ice", "cable"])
    assert detections.numbered_as(["class_0", "class_1"])[0][:, 5].tolist() == [0, 1]
