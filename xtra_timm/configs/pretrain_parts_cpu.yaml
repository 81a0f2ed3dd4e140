# A small joint student with the map loss, to try the loop on a CPU: `xtra pretrain --config pretrain_parts_cpu`.
model: xtra_vit_tiny_patch16_joint
model_args: {depth: 4, specialists: 4, readout: pooled, assignment: softmax}
teacher: facebook/dinov2-small
teacher_size: 56
maps_weight: 10
size: 96
head_hidden_dim: 512
steps: 64
batch_size: 16
lr: 1.0e-3
warmup_epochs: 0.1
drop_path: 0
log_interval: 1
workers: 0
