# MS-P2-YOLO (Meng and Tan, 2024): MS-YOLO with a stride-4 head. The wiring is a reconstruction; see docs/models.md.

yolo_ext:
  data: visdrone2019.yaml # trained on when data= is not given
nc: 10
scales: # depth, width, widest layer; the letter in the name that you type picks one
  s: [0.33, 0.5, 1024]
  n: [0.33, 0.25, 1024]
  m: [0.67, 0.75, 768]
  l: [1.0, 1.0, 512]
  x: [1.0, 1.25, 512]

backbone: # from, repeats, layer, arguments
  - [-1, 1, Conv, [64, 3, 2]] # 0
  - [-1, 1, Conv, [128, 3, 2]] # 1
  - [-1, 3, C2f, [128, True]] # 2: stride 4
  - [-1, 1, Conv, [256, 3, 2]] # 3
  - [-1, 6, C2f, [256, True]] # 4: stride 8
  - [-1, 1, Conv, [512, 3, 2]] # 5
  - [-1, 6, C2f, [512, True]] # 6: stride 16
  - [-1, 1, Conv, [1024, 3, 2]] # 7
  - [-1, 3, C2f, [1024, True]] # 8: stride 32
  - [-1, 1, SPPF, [1024, 5]] # 9

head:
  - [9, 1, Conv, [512, 1, 1]] # 10
  - [4, 1, Conv, [512, 1, 1]] # 11
  - [[11, 6, 10], 1, SAFU, []] # 12
  - [-1, 3, C2f, [512]] # 13: top-down P4
  - [-1, 1, Conv, [256, 1, 1]] # 14
  - [2, 1, Conv, [256, 1, 1]] # 15
  - [[15, 4, 14], 1, SAFU, []] # 16
  - [-1, 3, C2f, [256]] # 17: top-down P3
  - [-1, 1, Conv, [256, 3, 2]] # 18
  - [[-1, 14], 1, Concat, [1]] # 19
  - [-1, 3, C2f, [512]] # 20: P4 out
  - [-1, 1, Conv, [512, 3, 2]] # 21
  - [[-1, 10], 1, Concat, [1]] # 22
  - [-1, 3, C2f, [512]] # 23: P5 out
  - [[4, 6, 8], 1, MDIM, [256]] # 24
  - [[17, 24], 1, Sum, []] # 25: P3 out
  - [-1, 1, nn.Upsample, [None, 2, nearest]] # 26
  - [[-1, 2], 1, Concat, [1]] # 27
  - [-1, 3, C2f, [128]] # 28: top-down P2
  - [[2, 25, 20], 1, MDIM, [128]] # 29
  - [[28, 29], 1, Sum, []] # 30: P2 out
  - [[30, 25, 20, 23], 1, Detect, [nc]] # 31
