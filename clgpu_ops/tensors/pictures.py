"""Reads a PNG or JPEG picture."""

import io
import warnings
from typing import TYPE_CHECKING

import numpy as np

from clgpu_ops.errors import ClopsError, InputError
from clgpu_ops.tensors.arrays import Array
from clgpu_ops.tensors.file_bytes import FileBytes
from clgpu_ops.tensors.host_memory import require_host_memory
from clgpu_ops.tensors.loaded import Remarks

if TYPE_CHECKING:
    from PIL.Image import Image

_FORMATS = "PNG", "JPEG"
_PNG_DEPTH, _PNG_COLOUR_TYPE = 24, 25  # Their places in the file. Colour type 0 is grey with no alpha.
_BYTES_A_PIXEL = 16  # Pillow's own pixels, their conversion, and the array in each axis order.
_EXIF_ORIENTATION = 0x0112


def read_picture(file: FileBytes, remarks: Remarks) -> Array:
    """The pixels as stored, as a batch of one in NHWC. The channels are grey or RGB, and then any alpha."""
    from PIL import Image, UnidentifiedImageError

    data = bytes(file.read())
    try:
        # Pillow remarks on large pictures, for which the host's memory is checked here, and on odd metadata.
        with warnings.catch_warnings(action="ignore"):
            with Image.open(io.BytesIO(data), formats=_FORMATS) as image:
                require_host_memory(_BYTES_A_PIXEL * image.width * image.height, file.name)
                image.verify()  # Decoding skips a PNG's checksums. After this, the picture must be opened again.
            with Image.open(io.BytesIO(data), formats=_FORMATS) as image:
                pixels = _pixels(image, file, remarks)
    except (ClopsError, MemoryError):
        raise
    except Image.DecompressionBombError as error:
        limit = 2 * (Image.MAX_IMAGE_PIXELS or 0)
        raise InputError(f"{file.name} passes the limit of {limit:,} pixels. Use a smaller picture.") from error
    except Exception as error:  # Each decoder has errors of its own.
        cause = "" if isinstance(error, UnidentifiedImageError) else f" ({error})"
        raise InputError(
            f"{file.name} is truncated or damaged, or is not a PNG or JPEG picture{cause}. Save or copy it again."
        ) from error
    return np.atleast_3d(pixels)[np.newaxis]


def _pixels(image: "Image", file: FileBytes, remarks: Remarks) -> Array:
    name, is_deep = file.name, image.format == "PNG" and file.head[_PNG_DEPTH] == 16
    if is_deep and file.head[_PNG_COLOUR_TYPE]:
        raise InputError(
            f"{name} has several 16-bit channels, of which Pillow would keep only the top 8 bits. "
            "Save it as an 8-bit picture, or as .npy."
        )
    if (frames := getattr(image, "n_frames", 1)) > 1:
        remarks.warnings.append(f"{name} has {frames:,} frames, and only the first is read.")
    if image.getexif().get(_EXIF_ORIENTATION) in range(2, 9):
        remarks.notes.append(f"{name} has an EXIF orientation, which is not applied: the pixels are as stored.")
    if is_deep:
        remarks.notes.append(f"{name} is 16-bit grey, so its values go up to 65535.")
        return np.asarray(image, np.uint16)
    if image.mode == "CMYK":
        remarks.notes.append(f"{name} is CMYK, and was converted to RGB.")
    plain_modes = {"1": "L", "P": "RGBA" if "transparency" in image.info else "RGB", "CMYK": "RGB"}
    return np.asarray(image.convert(plain_modes[image.mode]) if image.mode in plain_modes else image)
