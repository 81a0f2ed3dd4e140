batch_size: 4
epoch_steps: 3
keep_checkpoints: 1
log_interval: 1
lr: 0.02
model_args:
  decoder_depth: 1
  depth: 1
  embed_dim: 16
  head_dim: 8
  img_size: 16
  num_concepts: 4
  patch_size: 4
optimizer: muon
steps: 3
warmup_steps: 0
workers: 0
