"""Every tuned constant of tiling, with its reason. Lengths are in network pixels unless stated otherwise."""

POLICY_VERSION = 1  # raise it with any change that alters detections, since a resumed scan compares it

# Planning
MAX_TILE_SIDE = 1408  # beyond it, activations take much memory and little overlap is saved
DEFAULT_OVERLAP = 64  # a smaller object is complete in some tile, and a larger one in the full-image pass
MAX_DEFAULT_OVERLAP_FRACTION = 0.25  # of a small tile's side
MAX_TILES = 1_000_000  # for one image
FULL_IMAGE_MAX_SCALE = 0.75  # of the previous level's scale; above it, the full-image pass would repeat that level
FULL_IMAGE_MIN_SCALE = 1 / 8  # of the base scale
MIN_COARSE_BOX_SIDE = 8  # the base scale detects a smaller box far better than a coarser level does
HALF_SCALE_MIN_LENGTH = 0.25  # of the training tile's side: the half-scale level keeps the longer boxes
SMALL_TILE_SIDE = 256  # up to it, a model learns its large objects at lower scales, and is run on a pyramid
PYRAMID_SCALES = tuple(0.6**index for index in range(4))  # of the base scale, down to the lowest one in training
PYRAMID_MIN_TILE_RATIO = 2  # of the inference tile's side to the training tile's
MIN_EXPORT_SIDE = 640  # of a fixed input by default: it holds a pyramid, and pads the coarse levels little

# Suppression and merging
TILED_NMS_IOU = 0.6  # leaves fewer duplicates of small boxes than Ultralytics' 0.7
TILED_MAX_DETECTIONS = 1_000_000  # in effect no limit
MERGE_IOU_THRESHOLD = 0.5  # from which boxes of two tiles or levels are one object, as in AP50's matching
MERGE_CONTAINMENT_THRESHOLD = 0.9  # of a truncated box's area inside another level's box; under 1, as boxes are inexact
BOUNDARY_MARGIN = 2.0  # image pixels; a box this near to a tile boundary is truncated, since a detector stops short
BOUNDARY_MARGIN_FRACTION = 0.02  # of the box's side, added to that margin, since the error grows with the box

# Fusion
MIN_FUSION_SCORE = 0.05  # from which a level's score counts towards the mean, unless `conf` is lower
FUSION_SHORT_LENGTHS = (4, 16)  # a level's weight rises from 0 to 1 between them: it rarely detects a shorter box
FUSION_LONG_FRACTIONS = (0.6, 1.0)  # of the training tile's side; the weight falls to 0: such a box may be only a part

# Clipping annotations, in image pixels
MIN_VISIBLE = 0.4  # of an object's area, to be labelled; under 1/2, so that one of two abutting tiles labels it
MIN_CLIPPED_SIDE = 4.0  # a part that the tile boundary leaves thinner than this shows nothing of its object
POLYLINE_WIDTH = 4.0  # a polyline needs an area, or a horizontal one would have a box of no height
MASK_STRIP_LENGTH = 16.0  # of the boxes that mask a part of a polygon; one box around a diagonal is mostly background

# `tile=auto` for a dataset
MIN_OBJECT_SIDE = 24.0  # the scale keeps a small object this large: three cells of the stride-8 feature map
MIN_OBJECT_THICKNESS = 3.0  # and a polygon this thick, or a cable would fade into its background
SMALL_OBJECT_PERCENTILE = 90  # of each class must reach those sizes, so that a few outliers do not set the scale
LARGE_OBJECT_PERCENTILE = 95  # of the object lengths sets the tile size, for the same reason
TILE_TO_OBJECT_RATIO = 4  # of the tile's side to that length, so that most objects are complete and have context
MIN_AUTO_TILE_SIDE = 320  # unless the image is smaller; above SMALL_TILE_SIDE, so that no pyramid is needed
MAX_AUTO_TILE_SIDE = 640  # Ultralytics' default imgsz, for which batch sizes and pretrained weights are made
MIN_TILING_GAIN = 1.25  # of the recommended scale to that of a full image at 640 px; less is not worth the tiles
MAX_AUTOTILE_IMAGES = 2000  # whose labels are read: enough for percentiles, and quick on a large dataset

# `yolo-ext tile`
DATASET_TILE_SIDE = 640  # Ultralytics' default imgsz, so that training does not resize the tiles
DATASET_OVERLAP = 0.2  # of the tile's side, as Ultralytics' `tile_overlap`
EMPTY_TILE_FRACTION = 0.1  # of the training tiles without labels are kept: some teach background, all would dominate

# Training
OBJECT_TILE_FRACTION = 0.9  # of the tiles are positioned on an object; the rest are uniform, and teach background
CLASS_WEIGHT_EXPONENT = -0.5  # of a class's count is its objects' weight; more bias to rare ones gained nothing
POSITION_CANDIDATES = 4  # around that object; the one with the most weight is taken, for more labels per pixel
MOSAIC_CENTER_QUARTERS = (1, 3)  # the range of a mosaic's centre, so that each tile has a quarter of the side or more
LARGE_OBJECT_LENGTH = 0.5  # of the tile's side; a longer object is truncated in most tiles that show it
MIN_LARGE_OBJECT_FRACTION = 0.05  # of the objects; with more large ones, inference adds the half-scale level
# In a tile of up to SMALL_TILE_SIDE:
MAX_FITTED_LENGTH = 0.75  # of the side; the scale is lowered to fit a longer object, which would look like a part
FITTED_SCALE_RANGE = (0.6, 1.0)  # of the scale that fits it: one step of the pyramid
MIN_FITTED_SCALE = 0.2  # of the base scale, about the pyramid's lowest level; a longer object is learnt in parts
MIN_FITTED_VISIBLE = 0.8  # of such an object's area, to be labelled: labelled parts teach a box over any roof
PROGRESSIVE_RESIZING_FRACTION = 0.55  # of a run, in which each side from `start_tile` up has an equal part
