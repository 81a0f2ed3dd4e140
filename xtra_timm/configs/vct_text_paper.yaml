# xtra vct train DATA -o RUN --config vct_text_paper
# C.3 and A.1, for a GPU: the disentangling loss passes 64 decoded pictures through CLIP in each step.
model: vct_base
model_args:
  image_tokenizer: clip
  num_concepts: 10
  clip_args: {components: 512, grid: 6, decoder: ae}
tokenizer_source: openai/clip-vit-base-patch32  # the paper says only that its features are 512 wide
embedded_pictures: 480000  # all of Shapes3D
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
