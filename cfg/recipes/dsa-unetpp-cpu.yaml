# DSA-U++ in minutes on a CPU, for a few hundred scans. Add pretrained=timm/resnet50.a1_in1k.

imgsz: 128
epochs: 8
batch: 8
nbs: 8
lr0: 0.002
momentum: 0.9
warmup_epochs: 0.5
flipud: 0.0
hsv_v: 0.2
translate: 0.05
scale: 0.15
freeze: 4 # the stem and the first stage
cache: ram
