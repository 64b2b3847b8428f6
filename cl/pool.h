// The arithmetic of pooling and depthwise convolution, for pool.cl and pool_tile.cl. MODE says which. Each channel has
// its own window of KH by KW taps.
#include "epilogue.h"
#include "window.h"

#define MAX 0
#define AVERAGE 1
#define DEPTHWISE 2
#define NEUTRAL (float4)(MODE == MAX ? -INFINITY : 0.0f)

#if MODE != DEPTHWISE
#define POOL_TENSORS INPUT(x), OUTPUT(out)
#elif BIAS
#define POOL_TENSORS INPUT(x), INPUT(weights), INPUT(bias), EPILOGUE_OPERANDS OUTPUT(out)
#else
#define POOL_TENSORS INPUT(x), INPUT(weights), EPILOGUE_OPERANDS OUTPUT(out)
#endif
#define POOL_SCALARS Window down, Window across, int count_padding, float low, float high EPILOGUE_CONSTANTS

#define PRESENT(q) (inside(q.h, INFO(x).h) & inside(q.w, INFO(x).w))
#define TAP(q) (MODE == MAX ? or_neutral(LOAD_IF(x, q, PRESENT(q)), PRESENT(q)) : LOAD_IF(x, q, PRESENT(q)))
#if BIAS
#define BIAS_OF(s) LOAD(bias, position(0, s, 0, 0))
#else
#define BIAS_OF(s) (float4)(-0.0f)  // Adding it changes nothing, so it costs nothing.
#endif

static inline float4 or_neutral(float4 v, bool present) { return present ? v : NEUTRAL; }

static inline float4 pooled(float4 a, float4 b) { return MODE == MAX ? maximum(a, b) : a + b; }

// How many taps of output i lie within [low, high).
static inline int taps(Window window, int size, int i, int low, int high) {
  const int first = i * window.stride - window.pad - low;
  int count = 0;
  UNROLL for (int k = 0; k < size; k++) count += inside(first + k * window.dilation, high - low);
  return count;
}

// The output at q, given its window's sum or maximum v.
#if MODE == AVERAGE
#define PER_TAP(window, size, i, end) \
  (1.0f / taps(window, size, i, -window.pad * count_padding, end + window.pad_end * count_padding))
#define FINISH(v, q, bias_value) (v * (PER_TAP(down, KH, q.h, INFO(x).h) * PER_TAP(across, KW, q.w, INFO(x).w)))
#elif MODE == DEPTHWISE
#define FINISH(v, q, bias_value) clip(v + bias_value, low, high)
#else
#define FINISH(v, q, bias_value) v
#endif
