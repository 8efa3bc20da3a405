import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from trainer.gpu.kernels.folding import Folding
from trainer.ops.pooling import Window


@given(st.integers(1, 11), st.integers(1, 4), st.booleans(), st.integers(11, 18))
def test_a_folded_convolution_equals_the_strided_one(kernel, stride, pad, side):
    torch.manual_seed(0)
    window = Window(kernel, stride, kernel // 2 if pad else 0)
    x = torch.randn(2, 3, 13, side).double()
    weight = torch.randn(4, 3, kernel, kernel).double()
    expected = F.conv2d(x, weight, None, stride, window.padding)
    folding = Folding(window, *expected.shape[2:])
    padded = F.pad(x, (window.padding, 30, window.padding, 30))
    blocks = padded.unfold(2, folding.block[0], stride).unfold(3, *[folding.block[1]] * 2)
    blocks = blocks[:, :, : folding.size[0], : folding.size[1]].permute(0, 2, 3, 4, 5, 1).flatten(3)
    blocks = F.pad(blocks, (0, folding.channels - blocks.shape[3])).permute(0, 3, 1, 2)
    torch.testing.assert_close(folding.unfolded(F.conv2d(blocks, folding.weight(weight))), expected)
