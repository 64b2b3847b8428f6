"""What a device can hold and launch. A job is checked here before anything is allocated."""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

from clgpu_ops.device.base import DeviceInfo
from clgpu_ops.errors import DeviceError, keyword
from clgpu_ops.tensors.host_memory import require_host_memory
from clgpu_ops.tensors.shapes import show_bytes, show_shape
from clgpu_ops.tensors.types import TensorType

# Kernels index with 32-bit ints.
MAX_ELEMENTS = 2**31 - 1


class Limits(NamedTuple):
    """The limits of `device`, lowered to those of a smaller one where the user gave any."""

    device: DeviceInfo
    max_image: Sequence[int] | None = None
    max_work_group: int | None = None

    @property
    def image_size(self) -> list[int]:
        """The largest width and height."""
        return [
            min(pair) for pair in zip(self.device.max_image or (0, 0), self.max_image or (2**31, 2**31), strict=True)
        ]

    def image_problem(self, tensor: TensorType, role: str) -> str | None:
        """Why the tensor cannot be an image, or None. `role` names it."""
        if self.device.max_image is None:
            return f"the {role} needs an image, and {self.device.name} supports none"
        size, limit = tensor.image_size, self._largest(tensor.kind.type)
        if all(each <= most for each, most in zip(size, limit, strict=True)):
            return None
        image = "image" if tensor.kind.type == "image2d_t" else tensor.kind.type
        return f"the {role}'s {tensor.format} {image} is {show_shape(size)}, past the limit of {show_shape(limit)}"

    def _largest(self, type: str) -> Sequence[int]:
        """`max_image` lowers each width and height, but for that of a buffer's image, which is far larger on phones."""
        if type == "image2d_t":
            return self.image_size
        lowered = () if type == "image1d_buffer_t" else self.max_image or ()
        return [min((most, *lowered[axis : axis + 1])) for axis, most in enumerate(self.device.max_image_sizes[type])]

    def check_kind(self, tensor: TensorType, role: str) -> None:
        """Refuses an image whose type, channels or element type the driver does not list."""
        device, (type, channels, _), dtype = self.device, tensor.kind, tensor.given_dtype
        if tensor.is_usual_kind or device.max_image is None:  # Those formats are in every driver that has images.
            return
        formats = None if device.image_formats is None else device.image_formats.get(type)
        if type not in device.max_image_sizes or formats == []:
            raise DeviceError(
                f"the {role} is an {type}, which {device.name} lacks. Choose another {keyword('device')}."
            )
        if formats and f"{channels} {dtype}" not in formats:
            others = [each.split()[0] for each in formats if each.split()[1] == dtype]
            remedy = f"It has {dtype} with {' or '.join(others)}." if others else f"It has no {dtype} at all there."
            raise DeviceError(
                f"the {role} is an {type} of {dtype} with the channels {channels} (CL_{channels.upper()}), "
                f"which {device.name} lacks. {remedy}"
            )

    def check_object(self, tensor: TensorType, role: str) -> None:
        """Refuses a tensor that is too large for one allocation, or for the kernels' indexes."""
        if tensor.nbytes > self.device.max_allocation:
            raise DeviceError(
                f"the {role} ({show_shape(tensor.shape)}) needs {show_bytes(tensor.nbytes)}, and {self.device.name} "
                f"allocates at most {show_bytes(self.device.max_allocation)} at once. Use a smaller tensor."
            )
        if prod(size or 1 for size in tensor.shape) > (MAX_ELEMENTS if tensor.size else 2**59):
            raise DeviceError(
                f"the {role} ({show_shape(tensor.shape)}) is past the limit of {MAX_ELEMENTS:,} elements. "
                "Split it, for example along the batch."
            )

    def check_memory(self, device_bytes: int, host_bytes: int) -> None:
        if device_bytes > self.device.global_memory:
            raise DeviceError(
                f"the job needs {show_bytes(device_bytes)} of device memory, and {self.device.name} has "
                f"{show_bytes(self.device.global_memory)}. Use a smaller tensor."
            )
        is_in_ours = self.device.shares_host_memory and not self.device.remote
        require_host_memory(host_bytes + device_bytes * is_in_ours, "the job")

    def most_items(self, kernel_limit: int = MAX_ELEMENTS) -> int:
        """The largest work-group, in work-items."""
        return min(kernel_limit, self.max_work_group or kernel_limit, self.device.max_work_group)
