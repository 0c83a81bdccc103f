# Row T1 of the ablation in Lu, Zhao and Ju, 2023: YOLOv5 with ASPP.

yolo_ext:
  data: transmission-line-ice.yaml # trained on when data= is not given
nc: 4
scales: # depth, width, widest layer; the letter in the name that you type picks one
  s: [0.33, 0.5, 1024]
  n: [0.33, 0.25, 1024]
  m: [0.67, 0.75, 1024]
  l: [1.0, 1.0, 1024]
  x: [1.33, 1.25, 1024]

backbone: # from, repeats, layer, arguments
  - [-1, 1, Conv, [64, 6, 2, 2]] # 0
  - [-1, 1, Conv, [128, 3, 2]] # 1
  - [-1, 3, C3, [128]] # 2: stride 4
  - [-1, 1, Conv, [256, 3, 2]] # 3
  - [-1, 6, C3, [256]] # 4: stride 8
  - [-1, 1, Conv, [512, 3, 2]] # 5
  - [-1, 9, C3, [512]] # 6: stride 16
  - [-1, 1, Conv, [1024, 3, 2]] # 7
  - [-1, 3, C3, [1024]] # 8: stride 32
  - [-1, 1, ASPP, [1024]] # 9

head:
  - [-1, 1, Conv, [512, 1, 1]] # 10
  - [-1, 1, nn.Upsample, [None, 2, nearest]] # 11
  - [[-1, 6], 1, Concat, [1]] # 12
  - [-1, 3, C3, [512, False]] # 13: top-down P4
  - [-1, 1, Conv, [256, 1, 1]] # 14
  - [-1, 1, nn.Upsample, [None, 2, nearest]] # 15
  - [[-1, 4], 1, Concat, [1]] # 16
  - [-1, 3, C3, [256, False]] # 17: P3 out
  - [-1, 1, Conv, [256, 3, 2]] # 18
  - [[-1, 14], 1, Concat, [1]] # 19
  - [-1, 3, C3, [512, False]] # 20: P4 out
  - [-1, 1, Conv, [512, 3, 2]] # 21
  - [[-1, 10], 1, Concat, [1]] # 22
  - [-1, 3, C3, [1024, False]] # 23: P5 out
  - [[17, 20, 23], 1, Detect, [nc]] # 24
