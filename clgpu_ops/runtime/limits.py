"""What a device can hold and launch. A job is checked here before anything is allocated."""

from dataclasses import dataclass, replace
from math import prod

from clgpu_ops.device.base import DeviceInfo
from clgpu_ops.errors import DeviceError
from clgpu_ops.tensors.host_memory import require_host_memory
from clgpu_ops.tensors.launch import Launch
from clgpu_ops.tensors.shapes import show_bytes, show_ints, show_shape
from clgpu_ops.tensors.types import TensorType
from clgpu_ops.tensors.worksize import Size3, fit_group

# Kernels index with 32-bit ints.
MAX_ELEMENTS = 2**31 - 1


@dataclass(frozen=True)
class Limits:
    """The limits of `device`, lowered to those of a smaller one where the user gave any."""

    device: DeviceInfo
    max_image: tuple[int, ...] | None = None
    max_work_group: int | None = None

    def place(self, spec: TensorType, role: str, *, insist: bool, warnings: list[str]) -> TensorType:
        """`spec`, moved to a buffer if its image does not fit. With `insist`, that is an error instead."""
        problem = self.image_problem(spec, role) if spec.mem == "image" and spec.size else None
        if problem is None:
            return spec
        if insist:
            raise DeviceError(f"{problem}. Use --mem auto or another --format.")
        warnings.append(f"{problem}; a buffer is used instead.")
        return replace(spec, mem="buffer")

    def image_problem(self, spec: TensorType, role: str) -> str | None:
        if self.device.max_image is None:
            return f"the {role} needs an image, and {self.device.name} supports none"
        limit = [min(pair) for pair in zip(self.device.max_image, self.max_image or (2**31, 2**31), strict=True)]
        if all(size <= most for size, most in zip(spec.image, limit, strict=True)):
            return None
        return f"the {role}'s {spec.format} image is {show_shape(spec.image)}, past the limit of {show_shape(limit)}"

    def check_object(self, spec: TensorType, role: str) -> None:
        if spec.nbytes > self.device.max_allocation:
            raise DeviceError(
                f"the {role} ({show_shape(spec.shape)}) needs {show_bytes(spec.nbytes)}, and {self.device.name} "
                f"allocates at most {show_bytes(self.device.max_allocation)} at once. Use a smaller tensor."
            )
        if prod(size or 1 for size in spec.shape) > (MAX_ELEMENTS if spec.size else 2**59):
            raise DeviceError(
                f"the {role} ({show_shape(spec.shape)}) is past the limit of {MAX_ELEMENTS:,} elements. "
                "Split it, for example along the batch."
            )

    def check_memory(self, device_bytes: int, host_bytes: int) -> None:
        if device_bytes > self.device.global_memory:
            raise DeviceError(
                f"the job needs {show_bytes(device_bytes)} of device memory, and {self.device.name} has "
                f"{show_bytes(self.device.global_memory)}. Use a smaller tensor."
            )
        require_host_memory(host_bytes + (device_bytes if self.device.shares_host_memory else 0), "the job")

    def default_variant(self, launch: Launch, asked: Size3 | None) -> Launch:
        kind = "cpu" if self.device.type == "cpu" else "gpu"
        return next(each for each in launch.variants if each.suits in (kind, "any") and self.allows(each, asked))

    def allows(self, launch: Launch, asked: Size3 | None = None) -> bool:
        fits = prod(launch.gpu_group) <= self.most_items(self.device.max_work_group)
        return launch.groups != "fixed" or (fits and asked in (None, launch.gpu_group))

    def work_group(self, launch: Launch, kernel_limit: int, asked: Size3 | None) -> Size3:
        """The work-group that was asked for, if it is legal, or one that suits the kind of device."""
        if asked is not None:
            self.check_group(asked, launch.kernel, kernel_limit)
            return asked
        if launch.groups == "fixed":
            self.check_group(launch.gpu_group, launch.kernel, kernel_limit)
        wanted = launch.cpu_group if self.device.type == "cpu" else launch.gpu_group
        return fit_group(wanted, self.most_items(kernel_limit), self.device.max_work_items)

    def most_items(self, kernel_limit: int) -> int:
        return min(kernel_limit, self.max_work_group or kernel_limit, self.device.max_work_group)

    def check_group(self, group: Size3, kernel: str, kernel_limit: int) -> None:
        most, sizes = self.most_items(kernel_limit), self.device.max_work_items
        if fit_group(group, most, sizes) != group:
            raise DeviceError(
                f"--local {show_ints(group)} is {prod(group)} work-items, and kernel {kernel} takes at "
                f"most {most} here, and {show_ints(sizes)} along the axes. Use a smaller size."
            )
