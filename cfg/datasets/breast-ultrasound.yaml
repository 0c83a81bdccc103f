# The four attributes of Guan et al., 2025. Prepare your own scans into this folder under Ultralytics' datasets_dir.
# The attributes and splits that `yolo-ext prepare` writes there are the ones trained on.

path: breast-ultrasound
train: images/train
val: images/val
test: images/test
names: [boundary, calcification, direction, shape]
prepare: source=YOUR_SCANS labels=YOUR_TABLE
