"""SyncBatchNorm's five kernels, which torch has only for CUDA."""

import torch


def _by_channel(x):
    """[channels, values]"""
    return x.transpose(0, 1).flatten(1).float()


def _along_channels(x, *vectors):
    """Each vector, shaped to broadcast over `x`."""
    return [vector.float().view(-1, *[1] * (x.dim() - 2)) for vector in vectors]


def _statistics(x, eps):
    variance, mean = torch.var_mean(_by_channel(x), 1, correction=0)
    return mean, (variance + eps).rsqrt()


def _merge_statistics(x, means, invstds, running_mean, running_var, momentum, eps, counts):
    total = counts.sum()
    shares = (counts.float() / total)[:, None]
    mean = (means * shares).sum(0)
    variances = invstds**-2 - eps
    variance = ((variances + (means - mean) ** 2) * shares).sum(0)
    if running_mean is not None:
        running_mean.lerp_(mean, momentum)
        running_var.lerp_(variance * total / (total - 1), momentum)
    return mean, (variance + eps).rsqrt()


def _normalize(x, weight, bias, mean, invstd, eps):
    weight, bias, mean, invstd = _along_channels(x, weight, bias, mean, invstd)
    return ((x - mean) * invstd * weight + bias).to(x.dtype)


def _gradient_sums(grad, x, mean, invstd, weight, *wanted):
    sums = _by_channel(grad).sum(1)
    moments = (_by_channel(grad) * (_by_channel(x) - mean[:, None])).sum(1)
    grad_weight = moments * invstd
    grad_bias = sums.clone()
    return sums, moments, grad_weight, grad_bias


def _input_gradient(grad, x, mean, invstd, weight, sums, moments, counts):
    mean, invstd, weight, sums, moments = _along_channels(x, mean, invstd, weight, sums, moments)
    shift = (sums + (x - mean) * invstd**2 * moments) / counts.sum()
    return ((grad - shift) * invstd * weight).to(x.dtype)


KERNELS = {
    "batch_norm_stats": _statistics,
    "batch_norm_gather_stats_with_counts": _merge_statistics,
    "batch_norm_elemt": _normalize,
    "batch_norm_backward_reduce": _gradient_sums,
    "batch_norm_backward_elemt": _input_gradient,
}
