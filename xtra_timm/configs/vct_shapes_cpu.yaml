# xtra vct train shapes -o RUN --config vct_shapes_cpu
# vct_cpu with our bottleneck, whose weights were chosen on shapes.
optimizer: muon
lr: 3.0e-3
reconstruction_weight: 100.0
disentangling_weight: 3.0
concept_noise: 0.3
spread_weight: 0.2
rate_weight: 0.002
settling_steps: 300
