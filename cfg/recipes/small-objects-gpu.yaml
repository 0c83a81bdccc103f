# Full training on a GPU, for objects of a few dozen pixels. It carries Muon over from the CPU recipe to a long run,
# and has not itself been run. docs/recipes.md has the commands.

epochs: 200
tile: 512
scale: [0.42, 1.3]
mosaic: 0.5
close_mosaic: 15
batch: 0.7 # the fraction of the GPU's memory to fill
nbs: 32
optimizer: Muon
lr0: 0.002
momentum: 0.9
weight_decay: 0.05
warmup_epochs: 1
cls: 1.5
