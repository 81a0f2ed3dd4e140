# xtra vct directions SYNTHESIS --mapping MAPPING -o RUN --config vct_directions_paper
# B.5 for StyleGAN2's W at 256 pixels, and otherwise A.1, for a GPU.
model: vct_base
model_args: {patch_size: 16}  # 256 image tokens
size: 256
directions: 32
max_shift: 6.0
latent_noise: 0.0
steps: 80000
batch_size: 32
lr: 1.0e-4
min_lr: 1.0e-4
warmup_steps: 0
clip_grad: null
epoch_steps: 1000
