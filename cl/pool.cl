#include "clops.h"
#include "window.h"

// Pooling and depthwise convolution, in which each channel slides its own window.
#define MAX 0
#define AVERAGE 1
#define DEPTHWISE 2

// A work-item owns a patch of ROWS x COLUMNS outputs, and reads each input texel that they share once: a GPU's
// texture units are the limit otherwise. For a patch of more than one, the window's sizes and strides are the
// constants KH, KW, SH and SW, and the loops unroll.
#define PATCH (ROWS * COLUMNS)
#if PATCH > 1
#define UNROLL _Pragma("unroll")
#define DILATION(slide) 1
#else
#define UNROLL
#define KH down.size
#define KW across.size
#define SH 0
#define SW 0
#define DILATION(slide) slide.dilation
#endif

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
  p.h *= ROWS, p.w *= COLUMNS;
  const Tensor t = INFO(x);
  const int top = p.h * down.stride - down.pad, left = p.w * across.stride - across.pad;
  const float neutral = MODE == MAX ? -INFINITY : 0.0f;
  float4 result[ROWS][COLUMNS];
#define FOR_PATCH(r, c) UNROLL for (int r = 0; r < ROWS; r++) UNROLL for (int c = 0; c < COLUMNS; c++)
  FOR_PATCH(r, c) result[r][c] = neutral;
#if MODE == DEPTHWISE && PATCH > 1
  float4 filter[KH][KW];
  UNROLL for (int i = 0; i < KH * KW; i++) filter[i / KW][i % KW] = LOAD(weights, position(0, p.s, i / KW, i % KW));
#define WEIGHT(ky, kx) filter[ky][kx]
#else
#define WEIGHT(ky, kx) LOAD(weights, position(0, p.s, ky, kx))
#endif

  UNROLL for (int j = 0; j < (ROWS - 1) * SH + KH; j++) {
    float4 line[COLUMNS];
    UNROLL for (int k = 0; k < (COLUMNS - 1) * SW + KW; k++) {
      const Pos q = position(p.n, p.s, top + j * DILATION(down), left + k * DILATION(across));
      const bool present = inside(q.h, t.h) & inside(q.w, t.w);
      float4 v = LOAD_IF(x, q, present);
      if (MODE == MAX) v = present ? v : (float4)(neutral);
#if MODE == DEPTHWISE
      FOR_PATCH(r, c) if (inside(j - r * SH, KH) && inside(k - c * SW, KW))
        result[r][c] = mad(v, WEIGHT(j - r * SH, k - c * SW), result[r][c]);
#else
      UNROLL for (int c = 0; c < COLUMNS; c++)
        if (inside(k - c * SW, KW)) line[c] = k == c * SW ? v : pooled(line[c], v);
#endif
    }
#if MODE != DEPTHWISE
    FOR_PATCH(r, c) if (inside(j - r * SH, KH)) result[r][c] = j == r * SH ? line[c] : pooled(result[r][c], line[c]);
#endif
  }

#if MODE == DEPTHWISE && BIAS
  const float4 offset = LOAD(bias, position(0, p.s, 0, 0));
#endif
  FOR_PATCH(r, c) {
    const Pos q = position(p.n, p.s, p.h + r, p.w + c);
    float4 v = result[r][c];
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
    if (q.h < INFO(out).h && q.w < INFO(out).w) STORE(out, q, v);
  }
}
