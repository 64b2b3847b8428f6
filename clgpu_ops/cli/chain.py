"""`clops chain`: its options."""

from typing import Any

import click

from clgpu_ops.cli import kernel_params, params
from clgpu_ops.cli.help import Command, Option
from clgpu_ops.cli.session import Session


@click.command(
    cls=Command,
    params=[
        Option(["--dump"], type=params.PATH, metavar="DIR", help="Save each step's tensor here."),
        Option(["--no-fuse"], is_flag=True, help="Give each elementwise step a launch of its own."),
        *params.output_options("chain", False),
        *params.layout_options(None, None),
        *params.launch_options(),
        *kernel_params.check_options(),
        *kernel_params.fault_options(),
        *kernel_params.build_options(),
    ],
    examples=(
        "chain x.npy 'conv2d w.npy b.npy --pads 1,1,1,1' relu6 global-avg-pool -o y.npy",
        "chain random:1x8x9x9 'run blur.cl --in x=@ --out y --arg height=x.h' 'add @input' \\\n"
        "    --reference ref.py:sharpen --sweep",
    ),
)
@click.argument("input", type=params.PATH)
@click.argument("steps", nargs=-1, required=True, metavar="STEP...")
@click.pass_obj
def chain(session: Session, /, input: str, steps: tuple[str, ...], **values: Any) -> int:
    """Run operators and your own kernels in turn, with the tensors staying on the device.

    Each STEP is a command line in quotes: an operator's, less its first input, or 'run FILE.cl ...'. In it, @ is
    the last step's output, @input the chain's input, and @NAME an earlier --out NAME. --verify names the first
    operator that departs from NumPy, and shows the error growing.
    """
    from clgpu_ops.cli.chain_steps import run_chain

    return run_chain(session, input, steps, values)
