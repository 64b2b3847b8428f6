#include "clops.h"
#include "fusion.h"

// Elementwise operators on tensors of one shape and layout. It walks their memory, and works out no position.
// A work-item owns PAIRS pairs of texels, a work-group's length apart: down an image (AXIS 1), or along a buffer (0).

#define READ_image(t, at) read_imagef(t, EXACT, at)
#define READ_buffer(t, at) read_texel(t, t##_HALF, at.x)
#define READ(t, at) JOIN(READ_, t##_STORAGE)(t, at)
#define WRITE_image(t, at, v) write_image(t, t##_HALF, at, v)
#define WRITE_buffer(t, at, v) write_texel(t, t##_HALF, at.x, v)
#define WRITE(at, v) JOIN(WRITE_, out_STORAGE)(out, at, channels & 3 ? keep_lanes(v, USED_LANES(at)) : v)
// The last three arguments give a texel's channel block, so that its unused lanes can be set to zero.
#define USED_LANES(at) channels - 4 * modulo(divide(blocks_down ? at.y : at.x, block_step), blocks)
#define TEXEL(i) (AXIS ? (int2)(other, i) : (int2)(i, 0))

__kernel void elementwise(FUSED_ARGUMENTS, uint width, uint height,
                          int blocks_down, Divisor block_step, Divisor blocks) {
  const uint length = get_local_size(AXIS), end = AXIS ? height : width;
  const uint other = get_global_id(1 - AXIS), first = get_group_id(AXIS) * length * 2 * PAIRS + get_local_id(AXIS);
  if (other >= (AXIS ? width : height) || get_global_id(2)) return;
  const int channels = INFO(out).c;
  for (uint pair = 0, i = first; pair < PAIRS && i < end; pair++, i += 2 * length) {
    const bool both = i + length < end;
    const int2 p = TEXEL(i), q = TEXEL(both ? i + length : i);
    float4 a = READ(x, p), b = READ(x, q);
    APPLY_ALL(a, p) APPLY_ALL(b, q)
    WRITE(p, a);
    if (both) WRITE(q, b);
  }
}
