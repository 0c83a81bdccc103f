"""The prediction of attributes. Ultralytics' `Results` shows and saves only the five highest probabilities."""

from pathlib import Path
from typing import Any

from ultralytics.utils.plotting import Annotator

from yolo_ext.io.output import write_file
from yolo_ext.tasks.common.full_image_results import FullImageResults


class AttributeResults(FullImageResults):
    """`probs.data` holds an independent probability for each of `names`. Every output lists all, in that order."""

    @property
    def attributes(self) -> dict[str, float]:
        """The probability of each attribute, by name."""
        return dict(zip(self.names.values(), self.probs.data.tolist(), strict=True))

    def verbose(self) -> str:
        return "".join(f"{label}, " for label in self._format_labels())

    def summary(self, normalize: bool = False, decimals: int = 5) -> list[dict[str, Any]]:
        return [
            {"name": name, "class": class_id, "confidence": round(probability, decimals)}
            for class_id, (name, probability) in enumerate(self.attributes.items())
        ]

    def save_txt(self, txt_file: str | Path, save_conf: bool = False) -> str:
        lines = (f"{probability:.4f} {name}\n" for name, probability in self.attributes.items())
        write_file(Path(txt_file), "".join(lines))
        return str(txt_file)

    def plot(self, *args: Any, img: Any = None, probs: bool = True, **kwargs: Any) -> Any:
        if probs:
            image = super().plot(img=img, probs=False)
            annotator = Annotator(image, font_size=kwargs.get("font_size"), pil=True, example=str(self.names))
            annotator.text([8, 8], "\n".join(self._format_labels()), box_color=(64, 64, 64, 160))
            img = annotator.result().copy()
        return super().plot(*args, img=img, probs=False, **kwargs)

    def _format_labels(self) -> list[str]:
        return [f"{name} {probability:.2f}" for name, probability in self.attributes.items()]
