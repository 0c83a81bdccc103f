"""Cross-validates attribute models on every image of a prepared dataset, against the majority-label baseline.

python benchmarks/attribute_folds.py breast/data.yaml folds pretrained=timm/resnet50.a1_in1k cfg=dsa-unetpp-cpu.yaml

Each fold is scored with the last weights of its run, so no checkpoint is selected on it. The same command resumes.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from harness import print_table


def assign_folds(ground_truth: np.ndarray, fold_count: int) -> np.ndarray:
    """Return the fold index of each image, stratified by its label vector."""
    shuffled_indices = np.random.default_rng(0).permutation(len(ground_truth))
    sorted_indices = shuffled_indices[np.lexsort(ground_truth[shuffled_indices].T)]
    return np.argsort(sorted_indices) % fold_count


def predict_fold(
    model: str, run_directory: Path, splits: dict[str, list[Path]], names: list[str], overrides: dict[str, Any]
) -> np.ndarray:
    """Train on `splits["train"]`, and return the probabilities for `splits["val"]`. They are cached on disk."""
    from ultralytics import YOLO

    from yolo_ext.data.dataset import KIND_KEY

    if not (cache_path := run_directory / "answers.npy").is_file():
        run_directory.mkdir(parents=True, exist_ok=True)
        for split, image_paths in splits.items():
            (run_directory / f"{split}.txt").write_text("\n".join(map(str, image_paths)), encoding="utf-8")
        document = {KIND_KEY: "attributes", "train": "train.txt", "val": "val.txt", "names": names}
        (data := run_directory / "data.yaml").write_text(yaml.safe_dump(document), encoding="utf-8")
        YOLO(model).train(data=str(data), save_dir=str(run_directory), val=False, plots=False, **overrides)
        results = YOLO(run_directory / "weights/last.pt").predict(splits["val"], threads=overrides.get("threads"))
        np.save(cache_path, [result.probs.data.cpu().numpy() for result in results])
    return np.load(cache_path)


def main(data: Path, out: Path, arguments: list[str], models: list[str], folds: int) -> None:
    from ultralytics.cfg import parse_key_value_pair

    from yolo_ext.data.dataset import read_dataset
    from yolo_ext.tasks.multilabel.labels import read_attributes
    from yolo_ext.tasks.multilabel.metrics import compute_majority_labels, score_attributes

    names, images_by_split = read_dataset(data)
    images = np.array(sorted((path for paths in images_by_split.values() for path in paths), key=lambda p: p.name))
    ground_truth = np.array([read_attributes(image, len(names)) for image in images])
    fold_masks = [assign_folds(ground_truth, folds) == fold for fold in range(folds)]
    rows = []
    for model in ("majority", *models):
        probabilities = np.zeros(ground_truth.shape)
        for fold, is_held_out in enumerate(fold_masks):
            if model == "majority":
                probabilities[is_held_out] = compute_majority_labels(ground_truth[~is_held_out])
            else:
                splits = {"train": list(images[~is_held_out]), "val": list(images[is_held_out])}
                overrides = dict(map(parse_key_value_pair, arguments)) | {"seed": fold}
                run_directory = out.absolute() / f"{Path(model).stem}-{fold}"
                probabilities[is_held_out] = predict_fold(model, run_directory, splits, names, overrides)
        fold_metrics = [score_attributes(probabilities[mask], ground_truth[mask], names, 100) for mask in fold_masks]
        fold_means = [[metrics[key] for metrics in fold_metrics] for key in ("accuracy", "f1")]
        mean_cells = [f"{np.mean(values):.1f} ± {np.std(values, ddof=1):.1f}" for values in fold_means]
        by_attribute = score_attributes(probabilities, ground_truth, names, 100)["each"].values()
        rows.append(
            (model, *mean_cells, *(f"{values['accuracy']:.1f} / {values['f1']:.1f}" for values in by_attribute))
        )
    title = (
        f"{folds} folds of {len(images)} images: mean ± deviation over the folds, then accuracy / F1 over all images"
    )
    print_table(title, ("model", "mean accuracy", "mean F1", *names), rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("arguments", nargs="*", help="key=value for yolo train")
    parser.add_argument("--models", nargs="+", default=["dsa-unetpp.yaml", "resnet50-attributes.yaml"])
    parser.add_argument("--folds", type=int, default=3)
    main(**vars(parser.parse_args()))
