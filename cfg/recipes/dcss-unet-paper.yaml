# The defaults of DCSS-UNet: the input size, optimiser and augmentation of Wang and Li, 2024.

imgsz: 256
optimizer: Adam
lr0: 0.0001
weight_decay: 0.000001
nbs: 16 # a step for each batch of 16
warmup_bias_lr: 0.0
cls: 0.0 # no cross-entropy beside the Tversky loss
fliplr: 0.5
flipud: 0.5
hsv_h: 0.01
hsv_s: 0.1
hsv_v: 0.6
degrees: 180.0
translate: 0.125
scale: 0.5
shear: 22.5
erasing: 0.5
mosaic: 0.0
