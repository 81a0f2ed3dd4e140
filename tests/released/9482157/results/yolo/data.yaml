# To train on these labels, copy or link the photos' folder to images/, beside this file.
train: images
val: images
nc: 7
names:
  0: factor 1
  1: factor 2
  2: factor 3
  3: factor 4
  4: factor 5
  5: factor 6
  6: factor 7
