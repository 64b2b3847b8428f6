#include "clops.h"

// The index of the largest value along AXIS, or with a `sign` of -1 of the smallest. A work-item scans the whole
// axis for one output texel. With CHANNELS, the lanes are part of the axis.
//
// NaN beats every number. Among equals the first wins, unless `last` is set.
static inline int4 beats(float4 v, float4 best, int last) {
  return last ? (v >= best) | isnan(v) : (v > best) | (isnan(v) & ~isnan(best));
}

__kernel void argmax(INPUT(x), OUTPUT(out), int length, float sign, int last) {
  Pos p;
  if (!owns(out, &p)) return;
  float4 best = -INFINITY, index = 0.0f, texel = 0.0f;
  Pos q = p;
  for (int i = 0; i < length; i++) {
    q.AXIS = CHANNELS ? i >> 2 : i;
    if (!CHANNELS || !(i & 3)) texel = LOAD(x, q);
    const float4 v = sign * (CHANNELS ? (float4)(lane(texel, i & 3)) : texel);
    const int4 wins = beats(v, best, last);
    best = wins ? v : best;
    index = wins ? (float4)(i) : index;
  }
  STORE(out, p, index);
}
