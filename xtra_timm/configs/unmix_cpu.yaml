# Parts from random tokens on plain DINOv2-small, for 100 to 400 pictures of one kind of object, in minutes on a CPU.
model: xtra_vit_small_patch16_joint
model_args: {unmixing: true}
init: dinov2
trainable_blocks: 0
cache_front: true
teacher: facebook/dinov2-small
teacher_size: 56
maps_weight: 0
distill_weight: 0.002
factor_weight: 0.45
volume_weight: 0.05
patches_weight: 0.3
head_hidden_dim: 256
head_dim: 64
size: 224
steps: 200
batch_size: 8
lr: 5.0e-3
warmup_epochs: 0
warmup_steps: 5
weight_decay: 0
clip_grad: 0.03  # the first steps' large gradients would otherwise slow Adam for the whole run
drop_path: 0
probe_epochs: 1
keep_checkpoints: 1
workers: 0
