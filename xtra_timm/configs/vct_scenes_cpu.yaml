# xtra vct train scenes -o RUN --config vct_scenes_cpu
# Objects in tokens of their own, with the mask decoder (C.1) and our bottleneck.
model_args: {mask_decoder: true, embed_dim: 48, depth: 3, decoder_depth: 1}
steps: 16000
batch_size: 16
optimizer: muon
lr: 5.0e-3
reconstruction_weight: 100.0
disentangling_weight: 0.0
concept_noise: 0.3
rate_weight: 0.006
settling_steps: 750
