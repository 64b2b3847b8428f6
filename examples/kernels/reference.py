"""What the example kernels should compute. Each function takes the kernel's inputs by name."""

import numpy as np


def relu(x):
    return np.maximum(x, 0)


def channel_sum(x):
    return x.sum(axis=1, keepdims=True)


def blur(x):
    padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (0, 0)])
    return (padded[:, :, :-2] + padded[:, :, 1:-1] + padded[:, :, 2:]) / 3


def rms_norm(x):
    return x / np.sqrt(np.mean(x * x, axis=-1, keepdims=True))
