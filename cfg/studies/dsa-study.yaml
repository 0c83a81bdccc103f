# `yolo-ext ablate study=dsa`. docs/ablate.md describes the keys.

title: ASPP and separable convolutions in DSA-U++
paper: Guan et al., 2025
notes:
  - The paper's figures are on a contest's data, with four attributes.
  - ResNet-50 is a control. It shows what the encoder gives with no decoder.
rows:
  - {name: U-Net++, model: dsa-unetpp-base.yaml, paper: {accuracy: 85.0, f1: 67.4}}
  - {name: separable, model: dsa-unetpp-separable.yaml}
  - {name: ASPP, model: dsa-unetpp-aspp.yaml}
  - {name: DSA-U++, model: dsa-unetpp.yaml, paper: {accuracy: 85.5, f1: 67.5}}
  - {name: ResNet-50 (control), model: resnet50-attributes.yaml}
