# The paper's schedule and weights (Table 10), with Eq. 3 and Eq. 4 in the form that finds parts.
model: xtra_vit_base_patch16_joint
model_args: {unmixing: true}
init: scratch
teacher: facebook/dinov2-base
size: 224
epochs: 300
batch_size: 2048
lr: 1.5e-3
min_lr: 1.0e-5
schedule: cosine
warmup_epochs: 15
weight_decay: 0.05
clip_grad: 3.0
drop_path: 0.1
color_jitter: 0.4
temperature: 0.1
distill_weight: 1.0
factor_weight: 0.45
volume_weight: 0.05
maps_weight: 0  # the paper has no map loss
amp: bfloat16
workers: 10
log_interval: 50
