# dcss-unet-n.yaml from random weights in minutes on a CPU, for a few hundred images.

imgsz: 96
epochs: 60
batch: 8
nbs: 8
optimizer: Muon
lr0: 0.004
momentum: 0.9
weight_decay: 0.05
warmup_epochs: 1
cls: 1.0 # cross-entropy beside the Tversky loss
hsv_v: 0.3
degrees: 0.0
translate: 0.1
scale: 0.25
shear: 0.0
erasing: 0.0
cache: ram
