# xtra vct directions GENERATOR -o RUN
# The defaults: vct_tiny's concept tokenizer, which sees the pictures at 32 pixels.
model: vct_tiny
directions: 8
max_shift: 2.0
latent_noise: 0.1
steps: 600
batch_size: 32
lr: 5.0e-3
warmup_steps: 20
