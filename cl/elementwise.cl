#include "clops.h"
#include "fusion.h"

// Elementwise operators on tensors of one shape and layout. Matching texels then have the same address in each, so
// it walks the memory itself: down an image's columns (AXIS 1), or along a buffer (AXIS 0).
// A work-item has 2 * PAIRS texels, each a work-group's length past the last, and loads two at a time.
//
// In a plain buffer, every four elements count as a texel. Its y is the number of lanes that lie past the buffer's end.
//
// Along a buffer, an input with NAME_REPEATS is broadcast, as a row is over a matrix. Each of its `period` values
// serves for `hold` of the output's, and then it starts again. Both count texels, or in a plain buffer, elements.

#define REPEATED(i) modulo(divide(i, hold), period)

static inline float4 read_plain(__global const void *data, bool fp16, int2 at) {
  return at.y ? read_lanes(data, fp16, 4 * at.x, 1, 4 - at.y) : read_texel(data, fp16, at.x);
}

static inline float4 read_plain_repeated(__global const void *data, bool fp16, int2 at, Divisor hold, Divisor period) {
  if (hold.value == 1 && period.value % 4 == 0) return read_texel(data, fp16, modulo(4 * at.x, period) / 4);
#define ELEMENT(lane) read_lanes(data, fp16, REPEATED(4 * at.x + lane), 0, 1).x
  return (float4)(ELEMENT(0), ELEMENT(1), ELEMENT(2), ELEMENT(3));
}

static inline void write_plain(__global void *data, bool fp16, int2 at, float4 v) {
  if (at.y) write_lanes(data, fp16, 4 * at.x, 1, 4 - at.y, v);
  else write_texel(data, fp16, at.x, v);
}

#define FETCH_image(t, at) read_imagef(t, EXACT, at)
#define FETCH_buffer(t, at) read_texel(t, t##_HALF, (at).x)
#define FETCH(t, at) JOIN(FETCH_, t##_STORAGE)(t, at)
#define READ_buffer(t, at) (t##_REPEATS ? broadcast_lanes(FETCH(t, (int2)(REPEATED(at.x), 0)), INFO(t)) : FETCH(t, at))
#define READ_image READ_buffer
#define READ_plain(t, at) \
  (t##_REPEATS ? read_plain_repeated(t, t##_HALF, at, hold, period) : read_plain(t, t##_HALF, at))
#define READ(t, at) JOIN(READ_, t##_STORAGE)(t, at)

// The channels from a texel's first lane on; its lanes past those are set to zero. Its block's number goes up every
// `block_step` rows (if `blocks_down`) or columns, and starts again after `blocks`.
#define USED_LANES(at) channels - 4 * modulo(divide(blocks_down ? at.y : at.x, block_step), blocks)
#define CLEANED(at, v) channels & 3 ? keep_lanes(v, USED_LANES(at)) : v
#define WRITE_image(at, v) write_image(out, out_HALF, at, CLEANED(at, v))
#define WRITE_buffer(at, v) write_texel(out, out_HALF, at.x, CLEANED(at, v))
#define WRITE_plain(at, v) write_plain(out, out_HALF, at, v)
#define WRITE(at, v) JOIN(WRITE_, out_STORAGE)(at, v)
#define TEXEL(i) (AXIS ? (int2)(other, i) : (int2)(i, 0))

// `width` counts whole texels. A plain buffer may have a TAIL of up to three more elements.
__kernel void elementwise(FUSED_ARGUMENTS, uint width, uint height, int blocks_down, Divisor block_step, Divisor blocks,
                          Divisor hold, Divisor period) {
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
#if TAIL
  if (first == 0) {
    const int2 p = (int2)(width, 4 - TAIL);
    float4 a = READ(x, p);
    APPLY_ALL(a, p)
    WRITE(p, a);
  }
#endif
}
