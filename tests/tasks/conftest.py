"""Small synthetic datasets of masks and of attributes."""

import pytest
import yaml
from blobs import write_masks, write_scans

from yolo_ext.data.prepare import prepare


@pytest.fixture(scope="session")
def mask_data(tmp_path_factory):
    root = tmp_path_factory.mktemp("masks")
    return prepare(write_masks(root / "source", 20), root / "dataset", ratios="4,1")


@pytest.fixture(scope="session")
def attribute_source(tmp_path_factory):
    source_directory = tmp_path_factory.mktemp("attribute_source")
    write_scans(source_directory, 24)
    return source_directory


@pytest.fixture(scope="session")
def attribute_data(attribute_source, tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("attributes") / "dataset"
    return prepare(attribute_source, output_directory, labels=attribute_source / "table.csv", ratios="2,1")


@pytest.fixture(scope="session")
def attribute_model_yaml(tmp_path_factory):
    """The layers of DSA-U++, with a small encoder instead of ResNet-50."""
    backbone = [[-1, 1, "Normalize", []], [-1, 1, "Conv", [16, 3, 2]], [-1, 1, "Conv", [192, 3, 2]]]
    head = [[1, 1, "ASPP", [16, [2], 4, True]], [[3, 2], 1, "NestedNode", [16]], [-1, 1, "AttributeClassify", ["nc"]]]
    document = {"yolo_ext": {"recipe": "dsa-unetpp-paper.yaml"}, "nc": 4, "backbone": backbone, "head": head}
    path = tmp_path_factory.mktemp("models") / "small.yaml"
    path.write_text(yaml.safe_dump(document))
    return path
