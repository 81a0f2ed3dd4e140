# The paper's fine-tuning recipe (Table 12), for the -c flag of timm's train.py.
model: xtra_vit_base_patch16
pretrained: true
num_classes: 1000
img_size: 224
epochs: 100
batch_size: 128  # for each of 8 GPUs, so 1024 in all
opt: adamw
opt_eps: 1.0e-8
opt_betas: [0.9, 0.999]
lr: 5.0e-4
min_lr: 4.0e-4  # as printed; Table 11 has 1.0e-6, which is the more usual
sched: cosine
warmup_epochs: 10
layer_decay: 0.65
weight_decay: 0.05
drop_path: 0.1
smoothing: 0.1
reprob: 0.25
aa: rand-m9-mstd0.5-inc1
# The table calls these two "probabilities". We read them as timm's alphas, which they are in the recipes it follows.
mixup: 0.6
cutmix: 0.75
