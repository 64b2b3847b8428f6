"""The networks that the benchmarks measure, as PyTorch modules and ONNX files.

A file that is missing from the folder is exported from PyTorch with random weights. Put a pretrained one there under
the same name to measure that instead.
"""

import warnings
from pathlib import Path
from typing import Any

import numpy as np

FROM_TORCHVISION = {
    "MobileNetV2": "mobilenet_v2",
    "ResNet-18": "resnet18",
    "ResNet-50": "resnet50",
    "MobileNetV3": "mobilenet_v3_large",
    "EfficientNet-B0": "efficientnet_b0",
    "ShuffleNetV2": "shufflenet_v2_x1_0",
    "LR-ASPP": "lraspp_mobilenet_v3_large",
    "ViT-B-16": "vit_b_16",
}
NAMES = [*FROM_TORCHVISION, "MiniLM-L6"]
CNNS = [name for name in FROM_TORCHVISION if name != "ViT-B-16"]


def inputs_for(name: str, seed: int = 0) -> list[np.ndarray]:
    generator = np.random.default_rng(seed)
    if name != "MiniLM-L6":
        return [generator.standard_normal((1, 3, 224, 224), np.float32)]
    mask = (np.arange(32) < np.array([[32], [20]])).astype(np.int64)
    return [generator.integers(1000, 30000, mask.shape) * mask, mask, np.zeros_like(mask)]


def file_of(name: str, folder: Path) -> Path:
    if not (path := folder / f"{name}.onnx").exists():
        folder.mkdir(parents=True, exist_ok=True)
        export(calibrated(name), inputs_for(name), path)
    return path


def export(network: Any, inputs: list[np.ndarray], path: Path, **options: Any) -> None:
    import torch

    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            network, tuple(map(torch.from_numpy, inputs)), path, opset_version=17, dynamo=False, **options
        )


def architecture(name: str) -> Any:
    """A PyTorch module with one output, and the weights that it starts with."""
    import torch

    class FirstOutput(torch.nn.Module):
        def __init__(self, inner: Any, names: tuple[str, ...] = ("input",)) -> None:
            super().__init__()
            self.inner, self.names = inner, names

        def forward(self, *inputs: Any) -> Any:
            return next(iter(self.inner(**dict(zip(self.names, inputs, strict=True))).values()))

    if name == "MiniLM-L6":
        from transformers import BertConfig, BertModel

        sizes = {"hidden_size": 384, "num_hidden_layers": 6, "num_attention_heads": 12, "intermediate_size": 1536}
        bert = BertModel(BertConfig(**sizes, attn_implementation="eager"))
        return FirstOutput(bert, ("input_ids", "attention_mask", "token_type_ids"))
    from torchvision.models import get_model

    network = get_model(FROM_TORCHVISION[name], **{"weights_backbone": None} if name == "LR-ASPP" else {})
    return FirstOutput(network) if name == "LR-ASPP" else network


def calibrated(name: str) -> Any:
    """With their initial statistics and a head of zeros, the activations would vanish, and any result would pass."""
    import torch

    torch.manual_seed(0)
    network = architecture(name)
    if name in FROM_TORCHVISION:
        for module in network.modules():
            if isinstance(module, torch.nn.BatchNorm2d):
                module.momentum = 1.0
            elif isinstance(module, torch.nn.Linear) and not module.weight.any():
                module.reset_parameters()
        with torch.no_grad():
            network.train()(torch.randn(2, 3, 224, 224))
    return network.eval()
