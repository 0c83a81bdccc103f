"""The layers that a model YAML can name. Module paths, class names and attribute names are a stored format."""

from yolo_ext.nn.aspp import ASPP
from yolo_ext.nn.attribute_head import AttributeClassify
from yolo_ext.nn.bifpn import BiFPN
from yolo_ext.nn.c3str import C3STR
from yolo_ext.nn.mask_head import BinarySemanticSegment
from yolo_ext.nn.mdim import MDIM
from yolo_ext.nn.nested import NestedNode
from yolo_ext.nn.normalize import Normalize
from yolo_ext.nn.patches import PatchEmbed, PatchMerge
from yolo_ext.nn.safu import SAFU
from yolo_ext.nn.sfa import SFA
from yolo_ext.nn.sum import Sum
from yolo_ext.nn.tfam import TFAM
from yolo_ext.nn.vss import VSS

__all__ = [
    "ASPP",
    "C3STR",
    "MDIM",
    "SAFU",
    "SFA",
    "TFAM",
    "VSS",
    "AttributeClassify",
    "BiFPN",
    "BinarySemanticSegment",
    "NestedNode",
    "Normalize",
    "PatchEmbed",
    "PatchMerge",
    "Sum",
]
