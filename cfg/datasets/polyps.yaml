# Colonoscopy frames with polyp masks, such as Kvasir-SEG and CVC-ClinicDB, whose terms allow research and education
# only. Prepare yours into this folder under Ultralytics' datasets_dir.

path: polyps
train: images/train
val: images/val
test: images/test
names: [polyp]
prepare: source=IMAGES_AND_MASKS
