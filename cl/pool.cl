#include "clops.h"

// Max pooling, average pooling and depthwise convolution.
//
// A work-item owns COLUMNS neighbours in a row, and reads each input texel that they share once. For a small window,
// its sizes and its stride across are the constants KH, KW and SW, and the loops unroll. Otherwise COLUMNS is 1.
#ifdef KH
#define UNROLL _Pragma("unroll")
#else
#define UNROLL
#define KH down.size
#define KW across.size
#define SW 0
#endif
#define SPACING (COLUMNS > 1 ? 1 : across.dilation)
#define FOR_COLUMNS(c) UNROLL for (int c = 0; c < COLUMNS; c++)

#include "pool.h"

__kernel void pool(POOL_TENSORS, Tensor grid, POOL_SCALARS) {
  Pos p;
  if (!locate(grid, get_global_id(0), get_global_id(2), &p)) return;
  p.w *= COLUMNS;
  const int top = p.h * down.stride - down.pad, left = p.w * across.stride - across.pad;
  float4 result[COLUMNS];
  FOR_COLUMNS(c) result[c] = NEUTRAL;

  UNROLL for (int k = 0; k < (COLUMNS - 1) * SW + KW; k++) {
    float4 column = NEUTRAL;
    UNROLL for (int ky = 0; ky < KH; ky++) {
      const Pos q = position(p.n, p.s, top + ky * down.dilation, left + k * SPACING);
      const float4 v = TAP(q);
#if MODE == DEPTHWISE
      FOR_COLUMNS(c) {
        if (inside(k - c * SW, KW)) result[c] = mad(v, LOAD(weights, position(0, p.s, ky, k - c * SW)), result[c]);
      }
#else
      column = ky ? pooled(column, v) : v;
#endif
    }
#if MODE != DEPTHWISE
    FOR_COLUMNS(c) if (inside(k - c * SW, KW)) result[c] = k == c * SW ? column : pooled(result[c], column);
#endif
  }

  const float4 bias_value = BIAS_OF(p.s);
  FOR_COLUMNS(c) {
    const Pos q = position(p.n, p.s, p.h, p.w + c);
    const float4 v = FINISH(result[c], q, bias_value);
    if (q.w < INFO(out).w) STORE_RESULT(q, v);
  }
}
