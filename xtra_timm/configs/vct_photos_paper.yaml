# xtra vct train PHOTOS -o RUN --config vct_photos_paper --tokenizer-source VQMODEL
# B.5's settings for COCO, and otherwise A.1's, for a GPU. BEiT's tokenizer has a code for every 8 pixels.
model: vct_base
model_args: {image_tokenizer: vqmodel, num_concepts: 20}
size: 224
steps: 80000
batch_size: 32
lr: 1.0e-4
min_lr: 1.0e-4
warmup_steps: 0
clip_grad: null
epoch_steps: 1000
workers: 2
reconstruction_weight: 1.0
disentangling_weight: 1.0
