# xtra vct train PHOTOS -o RUN --config vct_photos_cpu --tokenizer-source VQMODEL
# A frozen diffusers VQModel as the image tokenizer (B.5), with the paper's two losses.
model_args: {image_tokenizer: vqmodel, num_concepts: 6}
size: 32  # 8 x 8 codes, if there is one for every 4 pixels; raise it for a coarser VQModel
steps: 500
batch_size: 16
optimizer: muon
lr: 6.0e-3
warmup_steps: 50
reconstruction_weight: 1.0
disentangling_weight: 1.0
settling_steps: 400  # a swap says nothing until the concepts draw something, and it triples a step's cost
