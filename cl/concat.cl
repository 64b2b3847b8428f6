#include "clops.h"

// Joins COUNT inputs, up to four, along AXIS. It writes the part of `out` from `first` up to `end`. Input i starts at
// starts[i]. All three count channels when AXIS is s, and UNIT is then 4.
// With MIXED, an input starts inside a block, so an output texel may take lanes from several.
//
// A work-item has two places p and q in `grid`, each of which stands for BLOCKS neighbouring blocks. With
// SAME_BLOCK they never differ in s, and so share the work of choosing an input and its lanes.

#if MIXED
// Lanes `shift` to `shift` + 3 of the eight in a and b. Comparing `shift` with 1, 2 and 3 would become a switch on two
// bits, which Oclgrind runs wrongly.
static inline float4 shifted(float4 a, float4 b, int shift) {
  const float4 low = shift & 2 ? (float4)(a.zw, b.xy) : a;
  const float next = shift & 2 ? b.z : b.x;
  return shift & 1 ? (float4)(low.yzw, next) : low;
}

// Whether an input has any of the channels of BLOCKS blocks that start at its channel `from`.
#define OVERLAPS(t, from) (from > -4 * BLOCKS && from < INFO(t).c)

// Loads the input's texels that hold those channels. That takes one more than BLOCKS, unless `from` starts a block.
#define LOAD_BLOCKS(t, from, p, texels)                                                                    \
  float4 texels[BLOCKS + 1];                                                                               \
  _Pragma("unroll") for (int k = 0; k <= BLOCKS; k++) {                                                    \
    const int s = (from >> 2) + k;                                                                         \
    const bool present = s >= 0 && 4 * s < INFO(t).c;                                                      \
    texels[k] = k < BLOCKS || from & 3 ? LOAD_IF(t, position(p.n, s, p.h, p.w), present) : (float4)(0.0f); \
  }

// Moves them into the lanes of v, but for those that an earlier input has filled.
static inline void merge(float4 *v, const float4 *texels, int from) {
#pragma unroll
  for (int k = 0; k < BLOCKS; k++) {
    v[k] = from + 4 * k + (int4)(0, 1, 2, 3) >= 0 ? shifted(texels[k], texels[k + 1], from & 3) : v[k];
  }
}

// One branch serves both places, so that all their loads are in flight together.
#define TAKE(t, start)                                                \
  {                                                                   \
    const int p_from = 4 * p.s - start, q_from = 4 * q.s - start;     \
    if (OVERLAPS(t, p_from) || OVERLAPS(t, q_from)) {                 \
      LOAD_BLOCKS(t, p_from, p, at_p) LOAD_BLOCKS(t, q_from, q, at_q) \
      merge(a, at_p, p_from), merge(b, at_q, q_from);                 \
    }                                                                 \
  }
#define FETCH_BOTH TAKE(x0, starts.x) TAKE(x1, starts.y) if (COUNT > 2) { TAKE(x2, starts.z) TAKE(x3, starts.w) }
#else
// An output position as that of an input that starts at `by`.
static inline Pos back(Pos p, int by) {
  p.AXIS -= by / UNIT;
  return p;
}

#define FETCH(v, p)                                                                                     \
  v = p.AXIS * UNIT < starts.y ? LOAD(x0, back(p, starts.x)) : p.AXIS * UNIT < starts.z ? LOAD(x1, back(p, starts.y)) \
    : p.AXIS * UNIT < starts.w ? LOAD(x2, back(p, starts.z)) : LOAD(x3, back(p, starts.w));
#define FETCH_BOTH FETCH(a[0], p) FETCH(b[0], q)
#endif

__kernel void concat(INPUT(x0), INPUT(x1), INPUT(x2), INPUT(x3), OUTPUT(out), Tensor grid, int first, int end,
                     int4 starts) {
  Pos p, q;
  const int owned = locate_pair(grid, &p, &q);
  if (!owned) return;
  if (SAME_BLOCK) q.s = p.s;
  p.s *= BLOCKS, q.s *= BLOCKS;
  p.AXIS += first / UNIT, q.AXIS += first / UNIT;
  float4 a[BLOCKS] = {0}, b[BLOCKS] = {0};
  FETCH_BOTH
#pragma unroll
  for (int k = 0; k < BLOCKS; k++, p.s++, q.s++) {
    // The last place may stand for fewer blocks.
    if (k == 0 || 4 * p.s < end) STORE(out, p, a[k]);
    if (owned == 2 && (k == 0 || 4 * q.s < end)) STORE(out, q, b[k]);
  }
}
