"""Excludes the training images that repeat or overlap a held-out image."""

from collections.abc import Collection, Sequence

from yolo_ext.data.annotations import DataWarning, ImageAnnotations
from yolo_ext.data.checks.overlap import OverlapGraph
from yolo_ext.data.splitting.groups import Link, find_connected_groups


def exclude_leaks(
    records: Sequence[ImageAnnotations],
    graph: OverlapGraph,
    sequence_links: Sequence[Link],
    warnings: list[DataWarning],
) -> set[int]:
    """Return the indices of the training images to exclude, and report them in `warnings`.

    Those are the images that overlap a held-out one in `graph`, or share a sequence with one by `sequence_links`. If
    no labelled training image would remain, none is returned, and `warnings` says that the scores will be too high.
    """
    training = {index for index, record in enumerate(records) if record.split == "train"}
    held_out = set(range(len(records))) - training
    leaks = {index: ("repeats or overlaps", anchor) for index, anchor in graph.find_overlapping(held_out).items()}
    for sequence in find_connected_groups(len(records), sequence_links):
        if anchors := held_out.intersection(sequence):
            leaks |= dict.fromkeys(training.intersection(sequence), ("is in the group= of", min(anchors)))
    messages = [
        f"{records[index].image}: {relation} {records[anchor].image} ({records[anchor].split})"
        for index, (relation, anchor) in sorted(leaks.items())
    ]
    if leaks and not any(len(records[index].classes) for index in training - leaks.keys()):
        message = (
            "Every labelled training image repeats or overlaps a held-out one, so the scores will be too high. "
            f"Add images of another scene to hold out. For example, {messages[0]}"
        )
        warnings.append(DataWarning("leaks that cannot be removed", message))
        return set()
    excluded = {str(records[index].image) for index in leaks}
    warnings[:] = [w for w in warnings if not (w.kind.endswith(" kept") and w.message.split(": ")[0] in excluded)]
    warnings += [DataWarning("training images left out", message) for message in messages]
    if 2 * len(leaks) > len(training):
        message = (
            f"{len(leaks)} of {len(training)} training images were left out. Hold out images of another scene, or "
            "fewer images with ratios= (and resplit=True, if the source has its own split)."
        )
        warnings.append(DataWarning("splits that lose most training images", message))
    return set(leaks)


def report_remaining_leaks(
    records: Sequence[ImageAnnotations], excluded: Collection[int], links: Sequence[Link]
) -> list[DataWarning]:
    """Report the linked images that remain in several of a source's own splits.

    Held-out images are never excluded, and equal names do not prove that two tiles come from one image.
    """
    warnings = []
    for group in find_connected_groups(len(records), links):
        images = {records[i].split: records[i].image for i in group if records[i].split and i not in excluded}
        if len(images) > 1:
            locations = " and ".join(f"{image} ({split})" for split, image in images.items())
            warnings.append(DataWarning("leaks in the published split", f"{locations} are one image or sequence"))
    return warnings
