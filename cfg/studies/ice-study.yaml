# `yolo-ext ablate study=ice`. docs/ablate.md describes the keys.

title: ASPP, BiFPN and C3STR in YOLOv5s
paper: Lu, Zhao and Ju, 2023
notes:
  - The paper used its own 6,100 images, which are not public, and YOLOv5's anchor-based head. These rows use
    Ultralytics' anchor-free one. Compare the gaps between rows, not the levels.
rows:
  - {name: T0 base, model: yolov5s-ice-t0.yaml, paper: {precision: 50.38, recall: 63.25, AP50: 57.51}}
  - {name: T1 ASPP, model: yolov5s-ice-t1.yaml, paper: {precision: 52.79, recall: 74.42, AP50: 59.34}}
  - {name: T2 BiFPN, model: yolov5s-ice-t2.yaml, paper: {precision: 51.04, recall: 75.31, AP50: 57.94}}
  - {name: T3 C3STR, model: yolov5s-ice-t3.yaml, paper: {precision: 52.28, recall: 78.65, AP50: 59.76}}
  - {name: T4 ASPP+BiFPN, model: yolov5s-ice-t4.yaml, paper: {precision: 51.89, recall: 76.06, AP50: 61.45}}
  - {name: T5 ASPP+C3STR, model: yolov5s-ice-t5.yaml, paper: {precision: 53.60, recall: 76.42, AP50: 63.66}}
  - {name: T6 BiFPN+C3STR, model: yolov5s-ice-t6.yaml, paper: {precision: 54.65, recall: 79.67, AP50: 64.90}}
  - {name: T7 all, model: yolov5s-ice.yaml, paper: {precision: 54.53, recall: 81.27, AP50: 64.69}}
