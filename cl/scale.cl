#include "clops.h"

enum { NONE, RELU, RELU6 };

static inline float4 affine(float4 v, float scale, float bias, int bias_first, int activation) {
  v = bias_first ? (v + bias) * scale : v * scale + bias;
  // Comparisons, since fmax and fmin would turn NaN into a number.
  if (activation != NONE) v = v <= 0.0f ? 0.0f : v;
  if (activation == RELU6) v = v > 6.0f ? 6.0f : v;
  return v;
}

__kernel void scale(INPUT(x), OUTPUT(out), float scale, float bias, int bias_first, int activation) {
  Pos p, q;
  const int owned = owns_pair(out, &p, &q);
  if (!owned) return;
  const float4 a = LOAD(x, p), b = LOAD(x, q);
  STORE(out, p, affine(a, scale, bias, bias_first, activation));
  if (owned == 2) STORE(out, q, affine(b, scale, bias, bias_first, activation));
}
