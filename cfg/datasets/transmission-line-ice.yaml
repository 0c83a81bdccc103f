# The four classes of Lu, Zhao and Ju, 2023. Their photos are not public: prepare your own into this folder under
# Ultralytics' datasets_dir. The classes and splits that `yolo-ext prepare` writes there are the ones trained on.

path: transmission-line-ice
train: images/train
val: images/val
test: images/test
names: [normal conductor, normal insulator, iced conductor, iced insulator]
