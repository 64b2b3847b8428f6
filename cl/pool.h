// What pool.cl and pool_tile.cl share. Both do pooling and depthwise convolution, in which each channel slides its
// own window of KH by KW.
#include "window.h"

#define MAX 0
#define AVERAGE 1
#define DEPTHWISE 2
#define NEUTRAL (float4)(MODE == MAX ? -INFINITY : 0.0f)

#if MODE != DEPTHWISE
#define POOL_TENSORS INPUT(x), OUTPUT(out)
#elif BIAS
#define POOL_TENSORS INPUT(x), INPUT(weights), INPUT(bias), OUTPUT(out)
#else
#define POOL_TENSORS INPUT(x), INPUT(weights), OUTPUT(out)
#endif
#define POOL_SCALARS Slide down, Slide across, int count_padding, float low, float high

#define PRESENT(q) (inside(q.h, INFO(x).h) & inside(q.w, INFO(x).w))
#define TAP(q) (MODE == MAX ? or_neutral(LOAD_IF(x, q, PRESENT(q)), PRESENT(q)) : LOAD_IF(x, q, PRESENT(q)))
#if BIAS
#define OFFSET(s) LOAD(bias, position(0, s, 0, 0))
#else
#define OFFSET(s) (float4)(-0.0f)  // Adding it changes nothing, so it costs nothing.
#endif

static inline float4 or_neutral(float4 v, bool present) { return present ? v : NEUTRAL; }

static inline float4 pooled(float4 a, float4 b) { return MODE == MAX ? maximum(a, b) : a + b; }

// How many taps of output i lie within [low, high).
static inline int taps(Slide slide, int size, int i, int low, int high) {
  const int first = i * slide.stride - slide.pad - low;
  int count = 0;
  UNROLL for (int k = 0; k < size; k++) count += inside(first + k * slide.dilation, high - low);
  return count;
}

// The output at q, from what its window came to.
#if MODE == AVERAGE
#define SHARE(slide, size, i, end) \
  (1.0f / taps(slide, size, i, -slide.pad * count_padding, end + slide.pad_end * count_padding))
#define FINISH(v, q, offset) (v * (SHARE(down, KH, q.h, INFO(x).h) * SHARE(across, KW, q.w, INFO(x).w)))
#elif MODE == DEPTHWISE
#define FINISH(v, q, offset) between(v + offset, low, high)
#else
#define FINISH(v, q, offset) v
#endif
