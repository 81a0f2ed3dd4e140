# A small joint student from scratch, on a CPU: `xtra pretrain --config pretrain_cpu`.
model: xtra_vit_tiny_patch16_joint
model_args: {depth: 6}
teacher: facebook/dinov2-small
teacher_size: 70
unmix_weight: 0.45
patches_weight: 0
size: 64
head_hidden_dim: 512
epochs: 5
batch_size: 32
lr: 5.0e-4
warmup_epochs: 0.5
drop_path: 0
log_interval: 1
workers: 0
