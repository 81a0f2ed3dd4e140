batch_size: 2
channels: 4
epochs: 1
keep_checkpoints: 1
log_interval: 1
model: local-dir:fitted
size: 32
workers: 0
