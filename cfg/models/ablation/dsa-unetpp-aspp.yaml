# DSA-U++ with ASPP alone; see docs/ultrasound.md.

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
  - [1, 1, ASPP, [64, [6, 12, 18], 4, True]] # 7: node (0, 0)
  - [[7, 3], 1, NestedNode, [32, False]] # 8: node (0, 1)
  - [[3, 4], 1, NestedNode, [64, False]] # 9: node (1, 1)
  - [[4, 5], 1, NestedNode, [128, False]] # 10: node (2, 1)
  - [[5, 6], 1, NestedNode, [256, False]] # 11: node (3, 1)
  - [[7, 8, 9], 1, NestedNode, [32, False]] # 12: node (0, 2)
  - [[3, 9, 10], 1, NestedNode, [64, False]] # 13: node (1, 2)
  - [[4, 10, 11], 1, NestedNode, [128, False]] # 14: node (2, 2)
  - [[7, 8, 12, 13], 1, NestedNode, [32, False]] # 15: node (0, 3)
  - [[3, 9, 13, 14], 1, NestedNode, [64, False]] # 16: node (1, 3)
  - [[7, 8, 12, 15, 16], 1, NestedNode, [32, False]] # 17: node (0, 4)
  - [-1, 1, AttributeClassify, [nc]] # 18
