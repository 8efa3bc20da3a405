name: timm
size: 224 # unless it is given, the network's own size takes its place
arch: null # any classifier of timm, such as convnext_tiny
dropout: 0.0 # 0 keeps timm's own
options: {} # for timm.create_model, as in +model.options.drop_path_rate=0.1
