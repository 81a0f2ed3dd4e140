# For train.py, on some hundreds or thousands of pictures. The classifier learns quickly, and the early blocks hardly move.
model: xtra_vit_base_patch16
pretrained: true
epochs: 10
batch_size: 16
opt: adamw
lr: 5.0e-4
layer_decay: 0.5
weight_decay: 0.05
warmup_epochs: 1
sched_on_updates: true
clip_grad: 1.0
scale: [0.4, 1.0]
color_jitter: 0.1
