# `yolo-ext ablate study=ms-p2`. docs/ablate.md describes the keys.

title: SAFU, MDIM and a P2 head in YOLOv8
paper: Meng and Tan, 2024
notes:
  - The paper's figures are on VisDrone2019. It gives no input size, and its parameter counts fit scale l, not s.
  - Stock YOLOv8-P2 is a control that the paper lacks. It shows what the P2 head gives without SAFU and MDIM.
  - A P2 head also changes training, because Ultralytics widens tiny boxes to the second stride when it picks
    candidates, to 16 pixels without P2 and to 8 with it.
rows:
  - {name: YOLOv8, model: yolov8s.yaml, paper: {AP50: 37.2}}
  - {name: MS-YOLO, model: ms-yolov8s.yaml, paper: {AP50: 47.3}}
  - {name: MS-P2-YOLO, model: ms-p2-yolov8s.yaml, paper: {AP50: 50.1}}
  - {name: YOLOv8-P2 (control), model: yolov8s-p2.yaml}
