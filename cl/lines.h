// The arithmetic of softmax, log-softmax and layer normalization, for short_lines.cl and long_lines.cl.
//
// FUNCTION says which. Each works on lines of `length` values along AXIS, and needs two statistics of a line: its
// center, which is the maximum or the mean, and its spread, the sum of exp(x - center) or of (x - center)^2.
// With CHANNELS the lanes are part of the line. Otherwise a texel has four lines side by side.
#include "reduction.h"

#define SOFTMAX 0
#define LOG_SOFTMAX 1
#define LAYER_NORM 2
#define IS_NORM (FUNCTION == LAYER_NORM)
#define FOR(i, count) _Pragma("unroll") for (int i = 0; i < (count); i++)

// ---- Statistics

// The center is reduced in this mode of reduction.h.
#define CENTERING (IS_NORM ? SUM : MAX)
// The center of no values. It is finite, so that a stretch of -infinity, as under a mask, makes no NaN.
#define NO_CENTER (IS_NORM ? 0.0f : -FLT_MAX)
// fmax will do: a NaN reaches every result through the spread.
#define REDUCED(mode, a, b) ((mode) == MAX ? fmax(a, b) : (a) + (b))

#if CHANNELS
#define PER_TEXEL 4  // Values of one line.
typedef float Statistic;
static inline float of_texel(int mode, float4 v) {
  return REDUCED(mode, REDUCED(mode, v.x, v.y), REDUCED(mode, v.z, v.w));
}
#else
#define PER_TEXEL 1
typedef float4 Statistic;
static inline float4 of_texel(int mode, float4 v) { return v; }
#endif

// v with `other` in place of what lies past the line's end. `left` counts the line's values from v on.
static inline float4 within_line(float4 v, int left, float other) {
  const int4 place = CHANNELS ? (int4)(0, 1, 2, 3) : (int4)(0);
  return place < left ? v : (float4)(other);
}

// exp2 is quicker, and the rounding of its argument does not show in fp16.
static inline float4 power(float4 v) { return x_HALF ? exp2(v * M_LOG2E_F) : exp(v); }

// What a texel adds to the spread, once the center is taken from it.
static inline float4 spread_of(float4 centered, int left) {
  return IS_NORM ? within_line(centered * centered, left, 0.0f) : power(centered);
}

// ---- Loads. They take no branch, so that many can be in flight: past an edge they repeat the last texel.

// The texel of the tile that is nearest to p.
static inline Pos nearest(Pos p, Pos end) {
  return position(min(p.n, end.n - 1), min(p.s, end.s - 1), min(p.h, end.h - 1), min(p.w, end.w - 1));
}

// Texel i of the line through p.
static inline Pos on_line(Pos p, int i) {
  p.AXIS = i;
  return p;
}

// How many values of the tile's part of a line are in texel i and after it.
static inline int left_from(int i, Pos end, int length) { return min(length, PER_TEXEL * end.AXIS) - PER_TEXEL * i; }

// What layer normalization subtracts from the line through p; see `origin_between`. It samples the line's first and
// middle texels, which hold four of its values each.
static inline float line_origin(PASSED(x), Pos p, int length) {
  return IS_NORM ? origin_between(LOAD(x, on_line(p, 0)), LOAD(x, on_line(p, length / 8))).x : 0.0f;
}

// Texel i of the line through p, less its origin. Past the end it has a value that changes no center.
static inline float4 line_texel(PASSED(x), Pos p, int i, Pos end, int length, float origin) {
  const float4 v = LOAD(x, on_line(p, min(i, end.AXIS - 1))) - origin;
  return within_line(v, left_from(i, end, length), IS_NORM ? 0.0f : -INFINITY);
}

// ---- Results. RESULT takes texel i less the center, or for SOFTMAX the power of that, and the line's FACTOR.

#if IS_NORM
#define FACTOR(spread) rsqrt((spread) / length + epsilon)
#define VECTOR_AT(t, i) LOAD(t, position(0, min(i, end.s - 1), 0, 0))
#if BIAS
#define VECTORS INPUT(scale), INPUT(bias),
#define RESULT(v, factor, i) ((v) * (factor) * VECTOR_AT(scale, i) + VECTOR_AT(bias, i))
#else
#define VECTORS INPUT(scale),
#define RESULT(v, factor, i) ((v) * (factor) * VECTOR_AT(scale, i))
#endif
#else
#define VECTORS
#define FACTOR(spread) (FUNCTION == SOFTMAX ? 1.0f / (spread) : log(spread))
#define RESULT(v, factor, i) (FUNCTION == SOFTMAX ? (v) * (factor) : (v) - (factor))
#endif

#define LINE_ARGUMENTS INPUT(x), VECTORS OUTPUT(out), Tiling tiling, int length, float epsilon
