#include "clops.h"

// The index of the largest value along AXIS, or with a `sign` of -1 of the smallest. A work-item scans the whole
// axis for one output texel. With CHANNELS, the lanes are part of the axis: each finds its own best, and then they meet.

// NaN beats every number.
static inline int4 exceeds(float4 a, float4 b) { return (a > b) | (isnan(a) & ~isnan(b)); }

// Takes in the values v at the indexes `at`. Among equals the first stays, unless `last` is set.
static inline void keep_best(float4 *best, int4 *index, float4 v, int4 at, int last) {
  const int4 wins = exceeds(v, *best) | (~exceeds(*best, v) & (last ? at > *index : at < *index));
  *best = wins ? v : *best;
  *index = wins ? at : *index;
}

__kernel void argmax(INPUT(x), OUTPUT(out), int length, float sign, int last) {
  Pos p;
  if (!owns(out, &p)) return;
  float4 best = -INFINITY;
  int4 index = 0;
  Pos q = p;
#pragma unroll 4
  for (q.AXIS = 0; q.AXIS < (CHANNELS ? (length + 3) / 4 : length); q.AXIS++) {
    const int4 at = CHANNELS ? 4 * q.AXIS + (int4)(0, 1, 2, 3) : (int4)(q.AXIS), used = at < length;
    keep_best(&best, &index, used ? sign * LOAD(x, q) : (float4)(-INFINITY), at & used, last);
  }
  if (CHANNELS) {
    keep_best(&best, &index, best.zwxy, index.zwxy, last);
    keep_best(&best, &index, best.yxwz, index.yxwz, last);
  }
  STORE(out, p, convert_float4(index));
}
