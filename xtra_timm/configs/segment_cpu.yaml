# A few hundred pictures on a CPU, in minutes: `xtra finetune segment --config segment_cpu`.
model: xtra_vit_small_patch16
size: 224
channels: 64
trainable_blocks: 0
drop_path: 0
epochs: 5
batch_size: 8
lr: 4.0e-3
warmup_steps: 10
workers: 0
