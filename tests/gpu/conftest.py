import pytest
import torch

from trainer.system.processes import setting_flag


@pytest.fixture
def exact_arithmetic():
    """On a card, fp32 is then not TF32, and a convolution gives the same bits each time."""
    with (
        setting_flag(torch.backends.cudnn, "deterministic", True),
        setting_flag(torch.backends.cudnn, "benchmark", False),
        setting_flag(torch.backends.cudnn, "allow_tf32", False),
        setting_flag(torch.backends.cuda.matmul, "allow_tf32", False),
    ):
        yield
