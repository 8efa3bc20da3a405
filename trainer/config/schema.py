"""The shape of each command's settings."""

from dataclasses import dataclass


@dataclass
class ModelConfig:
    name: str
    size: int = 224
    dropout: float = 0.0
    conv: str = "auto"
    init: str = "he"
    activation: str = "relu"
    norm: str = "batch"
    lrn_alpha: float = 1e-4
    pool: str = "max"
    pool_overlap: bool = True
    towers: str = "two"
    bottleneck: bool = True
    factorize: bool = True
    arch: str | None = None


@dataclass
class LoadingConfig:
    crop: int | None
    workers: int | None


@dataclass
class DataConfig(LoadingConfig):
    name: str
    root: str | None
    names: str | None
    holdout: float
    max_unreadable: float
    scan: bool


@dataclass
class AugmentConfig:
    crop: str
    min_area: float
    flip: str
    interpolation: str
    start_scale: float
    photometric: float
    pca_noise: float
    normalize: str


@dataclass
class OptimizerConfig:
    name: str
    lr: float | None
    momentum: float
    weight_decay: float
    decay_norms_and_biases: bool = True
    nesterov: bool = False
    rate_in_momentum: bool = False
    rho: float = 0.9
    eps: float = 1.0


@dataclass
class ScheduleConfig:
    name: str
    warmup_share: float = 0.0
    warmup_steps: int = 0
    factor: float = 1.0
    every: int = 1
    patience: int = 1
    cuts: int = 0


@dataclass
class LossConfig:
    aux_weight: float
    label_smoothing: float


@dataclass
class RecipeConfig:
    lr: float
    batch_size: int


@dataclass
class RuntimeConfig:
    device: str
    precision: str
    json: bool


@dataclass
class TrainConfig(RuntimeConfig):
    model: ModelConfig
    data: DataConfig
    augment: AugmentConfig
    optimizer: OptimizerConfig
    schedule: ScheduleConfig
    loss: LossConfig
    recipe: RecipeConfig
    epochs: int
    batch_size: int
    accumulate: int
    clip_norm: float | None
    average: float | None
    seed: int
    init: str | None
    freeze: bool
    folds: int | None
    fold: int | None
    output: str | None
    save_minutes: float
    devices: int | None
    parallel: str
    sync_batchnorm: bool
    gradient_exchange: str
    compile: bool | None
    deterministic: bool


@dataclass
class BenchConfig(TrainConfig):
    seconds: float


@dataclass
class CheckpointConfig:
    """`model` names the network of a weights file that does not say so itself."""

    checkpoint: list[str]
    model: ModelConfig | None = None


@dataclass(kw_only=True)
class InferenceConfig(CheckpointConfig, RuntimeConfig):
    batch_size: int | None
    output: str | None


@dataclass(kw_only=True)
class EvalConfig(InferenceConfig):
    data: DataConfig
    crops: int
    devices: int | None


@dataclass(kw_only=True)
class PredictConfig(InferenceConfig):
    data: LoadingConfig
    images: list[str]
    crops: int
    top: int


@dataclass(kw_only=True)
class NeighborsConfig(InferenceConfig):
    data: DataConfig
    images: list[str]
    top: int
    code_bits: int | None


@dataclass(kw_only=True)
class ConvertConfig(CheckpointConfig):
    output: str
    json: bool


@dataclass
class SummaryConfig(TrainConfig):
    classes: int


@dataclass
class PackConfig:
    data: DataConfig
    output: str
    short_side: int
    format: str
    quality: int
    shrink_val: bool
    json: bool


SCHEMAS: dict[str, type] = {
    "train": TrainConfig,
    "eval": EvalConfig,
    "predict": PredictConfig,
    "pack": PackConfig,
    "kfold": TrainConfig,
    "summary": SummaryConfig,
    "filters": ConvertConfig,
    "neighbors": NeighborsConfig,
    "export": ConvertConfig,
    "bench": BenchConfig,
}
