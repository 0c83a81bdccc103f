# `yolo-ext ablate study=dcss`. docs/ablate.md describes the keys.

title: SFA and TFAM in DCSS-UNet
paper: Wang and Li, 2024
notes:
  - The paper trained on 1,450 images and scored on Kvasir-SEG. Its Dice appears to be pooled over pixels.
  - The paper's base is VM-UNet, of 34.6 million parameters. This one is DCSS-UNet with plain skips and sums.
rows:
  - {name: base, model: dcss-unet-base.yaml, paper: {dice: 81.8}}
  - {name: SFA, model: dcss-unet-sfa.yaml, paper: {dice: 83.6}}
  - {name: TFAM, model: dcss-unet-tfam.yaml, paper: {dice: 85.5}}
  - {name: both, model: dcss-unet.yaml, paper: {dice: 87.1}}
