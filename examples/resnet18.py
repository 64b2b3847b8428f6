"""A pretrained ResNet-18, wholly on clops image kernels, with the time of each layer.

    pip install huggingface_hub safetensors
    python examples/resnet18.py [PHOTO] [--check] [--precision fp16]

The weights are timm/resnet18.a1_in1k from huggingface.co (Apache-2.0, by Ross Wightman). With no photo the input
is random. --check compares the logits with timm's own, and needs `pip install timm`.
"""

import argparse
import sys

import numpy as np
from PIL import Image, ImageOps
from safetensors.numpy import load_file

import clgpu_ops as clops


class ResNet18:
    def __init__(self, runner: clops.Runner, weights: dict[str, np.ndarray], precision: str) -> None:
        self.runner, self.weights, self.precision = runner, weights, precision
        self.total_ms = 0.0

    def layer(self, name: str, op, *inputs) -> clops.DeviceTensor:
        result = self.runner.run(op, *inputs, precision=self.precision, mem="image", keep=True)
        ms = result.report.timings_ms["kernel"]
        self.total_ms += ms
        print(f"{name:24}{op.name:18}{'x'.join(map(str, result.tensor.shape)):16}{ms:9.3f} ms")
        return result.tensor

    def convolve(self, x, conv: str, norm: str, stride: int = 1) -> clops.DeviceTensor:
        w = self.weights[f"{conv}.weight"]
        x = self.layer(conv, clops.Conv2d(strides=(stride, stride), pads=[w.shape[2] // 2] * 4), x, w)
        vectors = (self.weights[f"{norm}.{key}"] for key in ("weight", "bias", "running_mean", "running_var"))
        return self.layer(norm, clops.BatchNorm(), x, *vectors)

    def block(self, x, name: str) -> clops.DeviceTensor:
        shrinks = f"{name}.downsample.0.weight" in self.weights
        y = self.layer(name, clops.Relu(), self.convolve(x, f"{name}.conv1", f"{name}.bn1", 1 + shrinks))
        y = self.convolve(y, f"{name}.conv2", f"{name}.bn2")
        skip = self.convolve(x, f"{name}.downsample.0", f"{name}.downsample.1", 2) if shrinks else x
        return self.layer(name, clops.Relu(), self.layer(name, clops.Add(), y, skip))

    def __call__(self, image: np.ndarray) -> np.ndarray:
        x = self.layer("stem", clops.Relu(), self.convolve(image, "conv1", "bn1", 2))
        x = self.layer("stem", clops.MaxPool(kernel_shape=(3, 3), strides=(2, 2), pads=(1, 1, 1, 1)), x)
        for stage in range(1, 5):
            x = self.block(self.block(x, f"layer{stage}.0"), f"layer{stage}.1")
        x = self.layer("head", clops.GlobalAvgPool(), x)
        x = self.layer("fc", clops.Conv2d(), x, self.weights["fc.weight"][..., None, None], self.weights["fc.bias"])
        return x.numpy().reshape(len(image), -1)


def read_photo(path: str) -> np.ndarray:
    pixels = np.asarray(ImageOps.fit(Image.open(path).convert("RGB"), (224, 224)), np.float32) / 255
    return ((pixels - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).astype(np.float32).transpose(2, 0, 1)[None]


def timm_logits(weights: dict[str, np.ndarray], image: np.ndarray) -> np.ndarray:
    import timm
    import torch

    model = timm.create_model("resnet18.a1_in1k").eval()
    model.load_state_dict({name: torch.from_numpy(value) for name, value in weights.items()})
    return model(torch.from_numpy(image)).detach().numpy()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("photo", nargs="?")
    parser.add_argument("--check", action="store_true")
    parser.add_argument("--precision", choices=["fp32", "fp16"], default="fp32")
    parser.add_argument("--device")
    parser.add_argument("--weights", help="a model.safetensors that is already here")
    args = parser.parse_args()
    if args.weights is None:
        from huggingface_hub import hf_hub_download

        args.weights = hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")
    weights = load_file(args.weights)
    image = (
        read_photo(args.photo) if args.photo else np.random.default_rng(0).standard_normal((1, 3, 224, 224), np.float32)
    )

    network = ResNet18(clops.Runner(device=args.device), weights, args.precision)
    logits = network(image)
    print(f"{'all kernels':58}{network.total_ms:9.3f} ms\nlikeliest ImageNet classes:", *np.argsort(-logits[0])[:5])
    if not args.check:
        return 0
    error = np.abs(logits - timm_logits(weights, image)).max()
    print(f"largest difference from timm's logits: {error:.1e}")
    return int(not error <= (1e-3 if args.precision == "fp32" else 0.1))


if __name__ == "__main__":
    sys.exit(main())
