# VisDrone2019-DET, by the AISKYEYE team of Tianjin University (Zhu et al., TPAMI 44(11), 2021). Non-commercial use.
# On first use it is downloaded and prepared, ignored regions included, under Ultralytics' datasets_dir.

path: visdrone2019
train: images/train
val: images/val
test: images/test
names: [pedestrian, people, bicycle, car, van, truck, tricycle, awning-tricycle, bus, motor]
archives: # under Ultralytics' ASSETS_URL
  - VisDrone2019-DET-train.zip
  - VisDrone2019-DET-val.zip
  - VisDrone2019-DET-test-dev.zip
