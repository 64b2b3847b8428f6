#include "clops.h"
#include "window.h"

// Pooling and depthwise convolution, in which each channel slides its own window.
#define MAX 0
#define AVERAGE 1
#define DEPTHWISE 2

// A work-item owns ROWS output rows, and reads each input texel that they share once. With ROWS above 1 the
// window's size and vertical stride are the constants KH, KW and SH, and the loops unroll.
#if ROWS > 1
#define UNROLL _Pragma("unroll")
#define TAP_ROW(j) (j)
#define TAP_ROWS ((ROWS - 1) * SH + KH)
#else
#define UNROLL
#define KH down.size
#define KW across.size
#define SH 0
#define TAP_ROW(j) ((j) * down.dilation)
#define TAP_ROWS KH
#endif

// How many taps of output i lie within [low, high).
static inline int taps(Slide slide, int size, int i, int low, int high) {
  int count = 0;
  UNROLL for (int k = 0; k < size; k++) count += inside(i * slide.stride - slide.pad + k * slide.dilation - low, high - low);
  return count;
}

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
  p.h *= ROWS;
  const Tensor t = INFO(x);
  const int top = p.h * down.stride - down.pad, left = p.w * across.stride - across.pad;
  const float neutral = MODE == MAX ? -INFINITY : 0.0f;
  float4 result[ROWS];
  UNROLL for (int r = 0; r < ROWS; r++) result[r] = neutral;
#if MODE == DEPTHWISE && ROWS > 1
  float4 filter[KH][KW];
  UNROLL for (int i = 0; i < KH * KW; i++) filter[i / KW][i % KW] = LOAD(weights, position(0, p.s, i / KW, i % KW));
#define WEIGHT(ky, kx) filter[ky][kx]
#else
#define WEIGHT(ky, kx) LOAD(weights, position(0, p.s, ky, kx))
#endif

  UNROLL for (int j = 0; j < TAP_ROWS; j++) {
    const int h = top + TAP_ROW(j);
    float4 row = neutral;
    UNROLL for (int kx = 0; kx < KW; kx++) {
      const int w = left + kx * across.dilation;
      const float4 v = inside(h, t.h) && inside(w, t.w) ? LOAD(x, position(p.n, p.s, h, w)) : (float4)(neutral);
#if MODE == DEPTHWISE
      UNROLL for (int r = 0; r < ROWS; r++)
        if (inside(j - r * SH, KH)) result[r] = mad(v, WEIGHT(j - r * SH, kx), result[r]);
#else
      row = !kx ? v : MODE == MAX ? maximum(row, v) : row + v;
#endif
    }
#if MODE != DEPTHWISE
    UNROLL for (int r = 0; r < ROWS; r++)
      if (inside(j - r * SH, KH)) result[r] = MODE == MAX ? maximum(result[r], row) : result[r] + row;
#endif
  }

#if MODE == DEPTHWISE && BIAS
  const float4 offset = LOAD(bias, position(0, p.s, 0, 0));
#endif
  UNROLL for (int r = 0; r < ROWS; r++, p.h++) {
    float4 v = result[r];
#if MODE == AVERAGE
    const int rows = taps(down, KH, p.h, -down.pad * count_padding, t.h + down.pad_end * count_padding);
    const int columns = taps(across, KW, p.w, -across.pad * count_padding, t.w + across.pad_end * count_padding);
    v *= 1.0f / ((float)rows * columns);
#elif MODE == DEPTHWISE
#if BIAS
    v += offset;
#endif
    v = between(v, low, high);
#endif
    if (p.h < INFO(out).h) STORE(out, p, v);
  }
}
