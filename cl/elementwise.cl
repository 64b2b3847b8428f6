#include "clops.h"
#include "functions.h"

// Applies up to eight steps to each element. Step i is the function STEPi, with the constants ki and, if HASi, the
// operand yi. Bit i of ROUND rounds its result to fp16, as storing it would, so that fusing changes no bit.
//
// With FLAT, all tensors have one shape and layout, and the kernel walks their memory with no decoding.
// Without, it walks logical positions, and broadcasts.

#if FLAT
#define READ_image(t, at) read_imagef(t, EXACT, at)
#define READ_buffer(t, at) read_texel(t, t##_HALF, at.x)
#define READ(t, at) JOIN(READ_, t##_STORAGE)(t, at)
#define WRITE_image(t, at, v) write_image(t, t##_HALF, at, v)
#define WRITE_buffer(t, at, v) write_texel(t, t##_HALF, at.x, v)
#else
static inline float4 spread(float4 v, Tensor t) { return t.c == 1 ? v.xxxx : v; }
#define READ(t, at) spread(LOAD(t, at), t##_info)
#endif

#define OPERAND_0(t)
#define OPERAND_1(t) INPUT(t),
#define OPERAND(i) JOIN(OPERAND_, HAS##i)(y##i)
#define VALUE_0(t, at) (float4)(0.0f)
#define VALUE_1(t, at) READ(t, at)
#define APPLY(i, v, at)                                 \
  v = STEP##i(v, JOIN(VALUE_, HAS##i)(y##i, at), k##i); \
  if (ROUND >> i & 1) v = from_half(to_half(v));
#define COMPUTE(v, at)                                            \
  APPLY(0, v, at) APPLY(1, v, at) APPLY(2, v, at) APPLY(3, v, at) \
  APPLY(4, v, at) APPLY(5, v, at) APPLY(6, v, at) APPLY(7, v, at)

__kernel void elementwise(INPUT(x),
                          OPERAND(0) OPERAND(1) OPERAND(2) OPERAND(3) OPERAND(4) OPERAND(5) OPERAND(6) OPERAND(7)
                          OUTPUT(out),
                          float2 k0, float2 k1, float2 k2, float2 k3, float2 k4, float2 k5, float2 k6, float2 k7
#if FLAT
                          , uint width, uint height, int blocks_down, Divisor block_step, Divisor blocks
#endif
) {
#if FLAT
  // A work-item owns PAIRS pairs of texels, a work-group's length apart: down an image, and along a buffer.
  const uint along = FLAT - 1, length = get_local_size(along), end = along ? height : width;
  const uint other = get_global_id(1 - along), first = get_group_id(along) * length * 2 * PAIRS + get_local_id(along);
  if (other >= (along ? width : height) || get_global_id(2)) return;
  const int channels = INFO(out).c;
#define SPOT(i) (along ? (int2)(other, i) : (int2)(i, 0))
#define USED(at) channels - 4 * modulo(divide(blocks_down ? at.y : at.x, block_step), blocks)
#define WRITE(at, v) JOIN(WRITE_, out_STORAGE)(out, at, channels & 3 ? keep_lanes(v, USED(at)) : v)
  for (uint pair = 0, i = first; pair < PAIRS && i < end; pair++, i += 2 * length) {
    const bool both = i + length < end;
    const int2 p = SPOT(i), q = SPOT(both ? i + length : i);
    float4 a = READ(x, p), b = READ(x, q);
    COMPUTE(a, p) COMPUTE(b, q)
    WRITE(p, a);
    if (both) WRITE(q, b);
  }
#else
  Pos p, q;
  const int owned = owns_pair(out, &p, &q);
  if (!owned) return;
  float4 a = READ(x, p), b = READ(x, q);
  COMPUTE(a, p) COMPUTE(b, q)
  STORE(out, p, a);
  if (owned == 2) STORE(out, q, b);
#endif
}
