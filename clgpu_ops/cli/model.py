"""`clops model`: its options."""

from typing import Any

import click

from clgpu_ops.cli import kernel_params, params
from clgpu_ops.cli.help import Command, Option
from clgpu_ops.cli.session import Session
from clgpu_ops.tensors.layout import FORMATS

_check, _layer, _output = map(params.in_section, ("Checks", "Layers", "Output"))


@click.command(
    cls=Command,
    params=[
        Option(["--in", "named"], multiple=True, metavar="NAME=INPUT", help="An input, by the model's name for it."),
        Option(["--list", "lists"], is_flag=True, help="Show the layers, their images and what is unsupported."),
        params.output_option("model", multiple=True),
        params.no_output_option(),
        _output("--trace", type=params.PATH, metavar="FILE", help="Write every layer's time in Chrome's trace format."),
        *params.report_options(),
        _check("--verify", is_flag=True, help="Check each layer against NumPy, and show the drift."),
        _check(
            "--expect", type=params.PATH, multiple=True, metavar="[NAME=]FILE", help="Check an output against this."
        ),
        _check("--expect-dir", type=params.PATH, metavar="DIR", help="Check each layer against dumps, by tensor name."),
        _check("--heatmap", type=params.PATH, metavar="FILE.png", help="Draw the drift by layer."),
        *params.tolerance_options("Checks"),
        _layer("--dump", type=params.PATH, metavar="DIR", help="Save every tensor here."),
        _layer("--extract", nargs=2, multiple=True, metavar="NODE DIR", help="Save one layer as files and a command."),
        _layer("--replace", multiple=True, metavar="NODE=STEP", help="Use your kernel for the nodes that match."),
        _layer("--sanitize", is_flag=True, help="Run your kernels in Oclgrind, to find invalid accesses and races."),
        _layer("--check-padding", is_flag=True, help="Fail if garbage in unused lanes changes your kernels' results."),
        _layer("--keep-fp32", multiple=True, metavar="NODE", help="Keep the nodes that match in fp32."),
        _layer("--find-precision", is_flag=True, help="Search for the few layers that must stay fp32."),
        _layer("--no-fuse", is_flag=True, help="Fold and fuse nothing."),
        params.in_section("Layout")(
            "--precision", type=params.choice("fp32", "fp16"), help="Default: as the model declares."
        ),
        params.format_option("nhc4w4", FORMATS),
        params.mem_option(),
        *params.device_options(),
        *params.limit_options(),
        *params.speed_options(tune_budget=60),
        *kernel_params.build_options(),
    ],
    examples=(
        "model net.onnx photo.npy -o logits.npy",
        "model net.onnx photo.npy --precision fp16 --verify",
        "model net.onnx photo.npy --verify --replace 'Relu=run my.cl --in x=@ --out y'",
        "model net.onnx --list --max-image 4096x4096",
    ),
)
@click.argument("file", type=params.PATH, metavar="NET.onnx")
@click.argument("inputs", nargs=-1, type=params.PATH, metavar="[INPUT]...")
@click.pass_obj
def model(session: Session, /, **values: Any) -> int:
    """Run an ONNX model, and name the layer that goes wrong.

    Each INPUT is a tensor, as for any operator, in the order of the model's inputs. With none, random values are
    used. A NODE is a node's name or type, and may have wildcards. A STEP is one of 'clops chain', or several with |
    between them. In it, @, @1 and @2 are the node's inputs. It needs the onnx extra.
    """
    from clgpu_ops.cli.model_job import run_model

    return run_model(session, values)
