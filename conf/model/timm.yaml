name: timm
size: auto # the network's own, or the crop if its weights depend on that
arch: null # any classifier of timm, such as convnext_tiny
dropout: 0.0 # 0 keeps timm's own
options: {} # for timm.create_model, as in +model.options.drop_path_rate=0.1
