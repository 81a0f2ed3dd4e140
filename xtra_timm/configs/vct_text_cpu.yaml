# xtra vct train DATA -o RUN --config vct_text_cpu
# A model for `xtra vct edit` (C.3). Its pictures are embedded once, at half of SigLIP's size.
model_args:
  image_tokenizer: clip
  clip_args: {size: 112, components: 128, grid: 3, decoder: patch}
tokenizer_source: google/siglip-base-patch16-224
embedded_pictures: 3072
steps: 1500
optimizer: muon
lr: 3.0e-3
reconstruction_weight: 100.0
disentangling_weight: 0.0  # it would pass 64 pictures through SigLIP in each step, so our bottleneck stands in
concept_noise: 0.3
spread_weight: 0.2
rate_weight: 0.002
dependence_weight: 1.0
settling_steps: 300
