#include "clops.h"
#include "fusion.h"

// Elementwise operators on tensors of one shape and layout. Matching texels then have the same address in each, so
// it walks the memory itself: down an image's columns (AXIS 1), or along a buffer (AXIS 0).
// A work-item has 2 * PAIRS texels, each a work-group's length past the last, and loads two at a time.

#define READ_image(t, at) read_imagef(t, EXACT, at)
#define READ_buffer(t, at) read_texel(t, t##_HALF, at.x)
#define READ(t, at) JOIN(READ_, t##_STORAGE)(t, at)
#define WRITE_image(t, at, v) write_image(t, t##_HALF, at, v)
#define WRITE_buffer(t, at, v) write_texel(t, t##_HALF, at.x, v)
#define WRITE(at, v) JOIN(WRITE_, out_STORAGE)(out, at, channels & 3 ? keep_lanes(v, USED_LANES(at)) : v)
// The channels from a texel's first lane on; its lanes past those are set to zero. Its block's number goes up every
// `block_step` rows (if `blocks_down`) or columns, and starts again after `blocks`.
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
