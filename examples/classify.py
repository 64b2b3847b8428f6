"""Classifies photos with an ImageNet model on image kernels, and shows where the time goes.

    python examples/classify.py resnet18.onnx cat.jpg dog.jpg [--precision fp16]

Any ONNX classifier of 224x224 RGB images will do. With `pip install timm onnxscript`, this exports one:

    model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    torch.onnx.export(model, torch.zeros(1, 3, 224, 224), "resnet18.onnx")
"""

import argparse

import numpy as np
from PIL import Image, ImageOps

from clgpu_ops import Runner


def read_photo(path: str) -> np.ndarray:
    pixels = np.asarray(ImageOps.fit(Image.open(path).convert("RGB"), (224, 224)), np.float32) / 255
    return ((pixels - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).astype(np.float32).transpose(2, 0, 1)[None]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("photos", nargs="+")
    parser.add_argument("--precision", choices=["fp32", "fp16"])
    args = parser.parse_args()

    model = Runner().load(args.model, precision=args.precision)
    for path in args.photos:
        logits = model(read_photo(path)).array[0]
        print(f"{path}: the likeliest classes are", *np.argsort(-logits)[:5])
    for each in model.run(read_photo(args.photos[0])).report.by_type:
        print(f"{each['type']:24}{each['layers']:4} layers{each['ms']:10.3f} ms")


if __name__ == "__main__":
    main()
