# `pretrain_in1k` with the map loss, and a student that has three levels of maps. It has never been run in full.
model: xtra_vit_base_patch16_joint
model_args: {specialists: 25, readout: pooled, assignment: softmax}
init: scratch
teacher: facebook/dinov2-base
maps_teacher: xtra_vit_base_patch16.dinov2_v2
maps_weight: 10
size: 224
epochs: 300
batch_size: 2048
lr: 1.5e-3
min_lr: 1.0e-5
warmup_epochs: 15
amp: bfloat16
workers: 10
log_interval: 50
