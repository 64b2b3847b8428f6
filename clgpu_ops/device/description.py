"""Turns a driver's answers about a device into a `DeviceInfo`, whether that driver is here or on another machine."""

import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

from clgpu_ops.device.base import CHANNEL_ORDERS, CHANNEL_TYPES, IMAGE_TYPES, DeviceInfo
from clgpu_ops.tensors.worksize import size3

DEVICE_TYPES = {"gpu": 4, "cpu": 2, "accelerator": 8}  # Their bits in OpenCL's cl_device_type.
_READ_WRITE, _READ_ONLY = 1, 4  # OpenCL's cl_mem_flags.
# The variables with which pyopencl or a driver adds options to every build.
_FORCING = re.compile(
    r"(PYOPENCL|POCL|AMD_OCL|CLOVER|OCLGRIND)_\w*(BUILD|COMPILE)_(OPTIONS|FLAGS)\w*"
    "|IGC_ExtraOCLOptions|CCC_OVERRIDE_OPTIONS"
)


def describe_device(
    platform_index: int,
    index: int,
    facts: Any,
    unknown: type[Exception],
    problem: str | None,
    environment: Mapping[str, str],
) -> DeviceInfo:
    """`facts` has the attributes of pyopencl's `Device`. It raises `unknown` for one that its driver does not know."""
    kind = next((name for name, bit in DEVICE_TYPES.items() if facts.type & bit), "other")
    languages, extensions, is_unified = "", facts.extensions.split(), False
    with suppress(unknown):
        languages = str(facts.il_version)
    with suppress(unknown, AttributeError):
        extensions += [feature.name for feature in facts.opencl_c_features]
    with suppress(unknown):
        is_unified = bool(facts.host_unified_memory)
    return DeviceInfo(
        platform_index=platform_index,
        index=index,
        name=_full_name(facts.name.strip(), facts.version),
        platform=facts.platform.name.strip(),
        platform_version=facts.platform.version,
        type=kind,
        driver=facts.driver_version.strip(),
        version=facts.version.strip(),
        compute_units=facts.max_compute_units,
        global_memory=facts.global_mem_size,
        local_memory=facts.local_mem_size,
        constant_memory=facts.max_constant_buffer_size,
        max_allocation=facts.max_mem_alloc_size,
        shares_host_memory=kind == "cpu" or is_unified,
        # NVIDIA reports its first-level cache. The second has about this much for each compute unit.
        cache_size=max(facts.global_mem_cache_size, (kind == "gpu") * facts.max_compute_units * 384 * 1024),
        max_image=(facts.image2d_max_width, facts.image2d_max_height) if facts.image_support else None,
        max_work_group=facts.max_work_group_size,
        max_work_items=size3(facts.max_work_item_sizes),
        address_bits=facts.address_bits,
        extensions=tuple(dict.fromkeys(extensions)),
        spirv="SPIR-V" in languages,
        problem=problem,
        max_image_sizes=_max_image_sizes(facts, unknown) if facts.image_support else {},
        forced_options=" ".join(
            f"{name}={value}" for name, value in sorted(environment.items()) if value and _FORCING.fullmatch(name)
        ),
    )


def _full_name(name: str, version: str) -> str:
    """Many Adrenos have one name, and their number only in the version. A baseline must tell them apart."""
    number = re.search(r"Adreno\(TM\) (\w+)", version)
    return f"{name} {number[1]}" if number and name.endswith("Adreno(TM)") else name


def _max_image_sizes(facts: Any, unknown: type[Exception]) -> dict[str, tuple[int, ...]]:
    flat = facts.image2d_max_width, facts.image2d_max_height
    sizes: dict[str, tuple[int, ...]] = {
        "image2d_t": flat,
        "image3d_t": (facts.image3d_max_width, facts.image3d_max_height, facts.image3d_max_depth),
    }
    with suppress(unknown):  # OpenCL 1.1 has no others.
        sizes["image2d_array_t"] = *flat, facts.image_max_array_size
        sizes["image1d_buffer_t"], sizes["image1d_t"] = (facts.image_max_buffer_size,), flat[:1]
    return {type: size for type, size in sorted(sizes.items()) if all(size)}


def stated_obstacle(facts: Any) -> str | None:
    """The cause and remedy if the driver itself says that the device cannot serve."""
    if not facts.available:
        return "the driver lists it as unavailable. Check the driver's installation."
    return None if facts.compiler_available else "its driver has no kernel compiler. Install the full driver."


def format_names(listed: Collection[tuple[int, int]]) -> list[str]:
    """Those of a driver's image formats that clops can bind. Each is a cl_channel_order and a cl_channel_type."""
    return [
        f"{channels} {dtype}"
        for channels, order in CHANNEL_ORDERS.items()
        for dtype, channel_type in CHANNEL_TYPES.items()
        if (order, channel_type) in listed
    ]


def access_flags(info: DeviceInfo, image_type: int) -> Any:
    """The flags with which clops makes that type of image."""
    return _READ_ONLY if image_type == IMAGE_TYPES["image3d_t"] and not info.writes_3d_images else _READ_WRITE
