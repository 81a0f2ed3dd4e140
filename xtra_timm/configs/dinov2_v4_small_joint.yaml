# The shipped joint weights: the one-way tokens go on training while the patches read them.
model: xtra_vit_small_patch16_joint.dinov2_v4
init: xtra_vit_small_patch16.dinov2_v4
maps_teacher: xtra_vit_small_patch16.dinov2_v4
trainable_blocks: 0
cache_front: true
distill_weight: 0  # CLS is held with the patches
size: 224
steps: 100
batch_size: 12
optimizer: muon
lr: 1.0e-3
warmup_epochs: 0
warmup_steps: 5
weight_decay: 0
clip_grad: 1.0
drop_path: 0
probe_epochs: null
keep_checkpoints: 1
workers: 0
