# The data set at data.root, in any layout of docs/data.md.
name: root
root: null
train: null
val: null
test: null
image_column: null
label_column: null
names: null
crop: auto
workers: null
holdout: 0.1
max_unreadable: 0.05
scan: false
decode: auto
