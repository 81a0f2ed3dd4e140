# xtra vct train DATA -o RUN
# The defaults: the VCT paper's two losses on a model for a CPU.
model: vct_tiny
steps: 3000
batch_size: 32
optimizer: adamw
lr: 2.0e-3
warmup_steps: 100
reconstruction_weight: 20.0  # squared error is far smaller than the paper's cross-entropy
disentangling_weight: 1.0
