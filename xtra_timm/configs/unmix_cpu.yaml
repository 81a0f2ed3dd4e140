# Parts from random tokens on plain DINOv2-small, with no teacher of parts, in minutes on a CPU.
model: xtra_vit_small_patch16.dinov2_v4
init: dinov2
trainable_blocks: 0
cache_front: true
distill_weight: 0  # a frozen CLS has nothing to learn
unmix_weight: 1
size: 224
epochs: 1000
steps: 500
batch_size: 18
optimizer: muon
lr: 4.0e-3
warmup_epochs: 0
warmup_steps: 40
weight_decay: 0.1
clip_grad: 1.0
drop_path: 0
probe_epochs: null
keep_checkpoints: 1
workers: 0
