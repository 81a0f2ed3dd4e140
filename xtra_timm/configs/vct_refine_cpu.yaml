# xtra vct train shapes -o RUN --config vct_refine_cpu [--model FIRST_RUN]
# A second stage after vct_shapes_cpu. The dependence cost takes over from the disentangling loss.
model: vct_tiny.shapes_v1
optimizer: muon
lr: 3.0e-3
reconstruction_weight: 100.0
disentangling_weight: 0.0
concept_noise: 0.3
spread_weight: 0.2
rate_weight: 0.002
dependence_weight: 1.0
