# DSA-U++'s encoder and head with no decoder, as a control; see docs/ultrasound.md.

yolo_ext:
  data: breast-ultrasound.yaml # trained on when data= is not given
  recipe: dsa-unetpp-paper.yaml # the defaults of `yolo train`
nc: 4
activation: nn.ReLU()

backbone: # ResNet-50: from, repeats, layer, arguments
  - [-1, 1, Normalize, []] # 0
  - [-1, 1, Conv, [64, 7, 2]] # 1: stride 2
  - [-1, 1, nn.MaxPool2d, [3, 2, 1]] # 2
  - [-1, 1, ResNetLayer, [64, 64, 1, False, 3]] # 3: stride 4
  - [-1, 1, ResNetLayer, [256, 128, 2, False, 4]] # 4: stride 8
  - [-1, 1, ResNetLayer, [512, 256, 2, False, 6]] # 5: stride 16
  - [-1, 1, ResNetLayer, [1024, 512, 2, False, 3]] # 6: stride 32

head:
  - [-1, 1, AttributeClassify, [nc]] # 7
