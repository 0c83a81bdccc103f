# DCSS-UNet with SFA alone; see docs/polyps.md.

yolo_ext:
  data: polyps.yaml # trained on when data= is not given
  recipe: dcss-unet-paper.yaml # the defaults of `yolo train`
nc: 1
scales: # depth, width, widest layer; dcss-unet-n in the name picks the small one
  s: [1.0, 1.0, 768]
  n: [0.5, 0.333, 576]

backbone: # from, repeats, layer, arguments
  - [-1, 1, Normalize, []] # 0
  - [-1, 1, PatchEmbed, [96]] # 1
  - [-1, 2, VSS, []] # 2: stride 4
  - [-1, 1, PatchMerge, [192]] # 3
  - [-1, 2, VSS, []] # 4: stride 8
  - [-1, 1, PatchMerge, [384]] # 5
  - [-1, 2, VSS, []] # 6: stride 16
  - [-1, 1, PatchMerge, [768]] # 7
  - [-1, 2, VSS, []] # 8: stride 32

head:
  - [8, 1, SFA, []] # 9
  - [-1, 1, nn.Upsample, [None, 2, nearest]] # 10
  - [-1, 1, Conv, [384, 3]] # 11
  - [6, 1, SFA, []] # 12
  - [[11, 12], 1, Sum, []] # 13: stride 16
  - [-1, 1, nn.Upsample, [None, 2, nearest]] # 14
  - [-1, 1, Conv, [192, 3]] # 15
  - [4, 1, SFA, []] # 16
  - [[15, 16], 1, Sum, []] # 17: stride 8
  - [-1, 1, nn.Upsample, [None, 2, nearest]] # 18
  - [-1, 1, Conv, [96, 3]] # 19
  - [2, 1, SFA, []] # 20
  - [[19, 20], 1, Sum, []] # 21: stride 4
  - [-1, 1, BinarySemanticSegment, [4, 0.7, 0.3]] # 22: its stride; Tversky's weights of missed and of false pixels
