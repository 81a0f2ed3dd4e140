# The paper's Table 14, for `xtra finetune detect --config detect_coco`.
# It gives both 100 epochs and 160,000 steps. The run ends at whichever comes first.
model: xtra_vit_base_patch16
size: 640
epochs: 100
steps: 160000
batch_size: 16
lr: 0.5e-4
min_lr: 0
schedule: linear
warmup_steps: 1500
layer_decay: 0.75
weight_decay: 0.05
drop_path: 0.1
