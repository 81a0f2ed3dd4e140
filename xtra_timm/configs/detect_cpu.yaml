# A handful of pictures on a CPU, in minutes: `xtra finetune detect --config detect_cpu`.
model: xtra_vit_small_patch16
size: 320
channels: 48
proposals: 96
trainable_blocks: 0
drop_path: 0
epochs: 100
batch_size: 2
lr: 1.5e-3
warmup_steps: 10
clip_grad: 5.0
keep_checkpoints: 1
workers: 0
