# The paper's pretraining recipe (Table 10), read literally, to compare with `pretrain_in1k`.
model: xtra_vit_base_patch16_joint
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
factor_form: log  # Eq. 3. Table 10 says smooth_l1.
amp: bfloat16
workers: 10
log_interval: 50

# Section 3.5 gives these values instead:
# lr: 4.0e-3
# weight_decay: 0.04
# weight_decay_end: 0.4
# temperature_start: 0.04
# temperature: 0.07
# temperature_warmup_epochs: 30
