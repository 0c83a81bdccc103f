# A scale-n detector from random weights in 48 minutes on a CPU, for objects of a few dozen pixels.
# docs/recipes.md has the reason for each setting. Set time= for another length.

time: 0.795 # hours of training
tile: 160
start_tile: 96
tile_scale: 1.7
scale: [0.28, 1.05]
hsv_h: 0.01
hsv_s: 0.35
hsv_v: 0.3
mosaic: 0.0
mixup: 0.25
close_mosaic: 0
batch: 36
nbs: 36
optimizer: Muon
lr0: 0.01
momentum: 0.9
weight_decay: 0.15
warmup_epochs: 0
cls: 2.0
dfl: 0.75
probe: 1.5
sparse_boxes: true
cache: ram
val: false # but for the last epoch
deterministic: false
