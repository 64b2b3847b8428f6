#include "clops.h"
#include "window.h"

// Pooling and depthwise convolution, in which each channel slides its own window.
#define MAX 0
#define AVERAGE 1
#define DEPTHWISE 2

// A work-item owns COLUMNS neighbours in a row, and reads each input texel that they share once. For more than
// one, the window's sizes and its stride across are the constants KH, KW and SW, and the loops unroll.
#if COLUMNS > 1
#define UNROLL _Pragma("unroll")
#define SPACING 1
#else
#define UNROLL
#define KH down.size
#define KW across.size
#define SW 0
#define SPACING across.dilation
#endif
#define FOR_COLUMNS(c) UNROLL for (int c = 0; c < COLUMNS; c++)

// How many taps of output i lie within [low, high).
static inline int taps(Slide slide, int size, int i, int low, int high) {
  const int first = i * slide.stride - slide.pad - low;
  int count = 0;
  UNROLL for (int k = 0; k < size; k++) count += inside(first + k * slide.dilation, high - low);
  return count;
}

static inline float4 pooled(float4 a, float4 b) { return MODE == MAX ? maximum(a, b) : a + b; }

__kernel void pool(INPUT(x),
#if MODE == DEPTHWISE
                   INPUT(weights),
#if BIAS
                   INPUT(bias),
#endif
#endif
                   OUTPUT(out), Tensor grid, Slide down, Slide across, int count_padding, float low, float high) {
  Pos p;
  if (!locate(grid, get_global_id(0), get_global_id(2), &p)) return;
  p.w *= COLUMNS;
  const Tensor t = INFO(x);
  const int top = p.h * down.stride - down.pad, left = p.w * across.stride - across.pad;
  const float neutral = MODE == MAX ? -INFINITY : 0.0f;
  float4 result[COLUMNS];
  FOR_COLUMNS(c) result[c] = neutral;

  UNROLL for (int k = 0; k < (COLUMNS - 1) * SW + KW; k++) {
    float4 column = neutral;
    UNROLL for (int ky = 0; ky < KH; ky++) {
      const Pos q = position(p.n, p.s, top + ky * down.dilation, left + k * SPACING);
      const bool present = inside(q.h, t.h) & inside(q.w, t.w);
      float4 v = LOAD_IF(x, q, present);
      if (MODE == MAX) v = present ? v : (float4)(neutral);
#if MODE == DEPTHWISE
      FOR_COLUMNS(c) if (inside(k - c * SW, KW)) result[c] = mad(v, LOAD(weights, position(0, p.s, ky, k - c * SW)), result[c]);
#else
      column = ky ? pooled(column, v) : v;
#endif
    }
#if MODE != DEPTHWISE
    FOR_COLUMNS(c) if (inside(k - c * SW, KW)) result[c] = k == c * SW ? column : pooled(result[c], column);
#endif
  }

#if MODE == DEPTHWISE && BIAS
  const float4 offset = LOAD(bias, position(0, p.s, 0, 0));
#endif
  FOR_COLUMNS(c) {
    const Pos q = position(p.n, p.s, p.h, p.w + c);
    float4 v = result[c];
#if MODE == AVERAGE
#define SHARE(slide, size, axis) \
  (1.0f / taps(slide, size, q.axis, -slide.pad * count_padding, t.axis + slide.pad_end * count_padding))
    v *= SHARE(down, KH, h) * SHARE(across, KW, w);
#elif MODE == DEPTHWISE
#if BIAS
    v += offset;
#endif
    v = between(v, low, high);
#endif
    if (q.w < INFO(out).w) STORE(out, q, v);
  }
}
