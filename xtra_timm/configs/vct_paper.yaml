# xtra vct train DATA -o RUN --config vct_paper
# The VCT paper's recipe (A.1), for one GPU.
model: vct_base
steps: 80000
batch_size: 32
optimizer: adamw  # Adam, as there is no weight decay
lr: 1.0e-4
min_lr: 1.0e-4  # a constant rate
warmup_steps: 0
clip_grad: null
epoch_steps: 1000
workers: 2
reconstruction_weight: 1.0
disentangling_weight: 1.0
# A.2 gives the VQ-VAE 200 epochs, and no batch or rate. This is 200 epochs of Shapes3D; scale it for another set.
vqvae_steps: 750000
vqvae_batch_size: 128
vqvae_lr: 2.0e-4
