# The defaults of DSA-U++: the input size and flips of Guan et al., 2025. The optimiser is this project's choice.
# The paper also turns scans by 90 degrees. That makes a parallel mass a non-parallel one, so it is left out.

imgsz: 224
optimizer: AdamW
lr0: 0.001
weight_decay: 0.05
nbs: 16 # a step for each batch of 16
warmup_bias_lr: 0.0
fliplr: 0.5
flipud: 0.5
hsv_h: 0.0
hsv_s: 0.0
hsv_v: 0.0
translate: 0.0
scale: 0.0
erasing: 0.0
mosaic: 0.0
