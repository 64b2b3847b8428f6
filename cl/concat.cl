#include "clops.h"

// Joins COUNT inputs, up to four, along AXIS. It writes the part of `out` that has the size of `region` and starts
// at `first`. Input i starts at starts[i]. Both count channels when AXIS is s, and UNIT is then 4.
// With MIXED, an input starts inside a block, so an output texel may take lanes from several.

#if MIXED
// Lanes `shift` to `shift` + 3 of the eight in a and b.
static inline float4 shifted(float4 a, float4 b, int shift) {
  return shift == 1 ? (float4)(a.yzw, b.x) : shift == 2 ? (float4)(a.zw, b.xy) : shift == 3 ? (float4)(a.w, b.xyz) : a;
}

// Copies into v the lanes of texel p that come from input i.
// With two inputs, reading both without a branch keeps all loads in flight together.
#define TAKE(i, t, start, v, p)                                                                             \
  {                                                                                                         \
    const int c = 4 * p.s - start;                                                                          \
    const bool present = c > -4 && c < t##_info.c;                                                          \
    if (i < COUNT && (COUNT == 2 || present)) {                                                             \
      const float4 low = LOAD_IF(t, position(p.n, c >> 2, p.h, p.w), present && c >= 0);                    \
      const int next = (c >> 2) + 1;                                                                        \
      const bool more = present && 4 * next < t##_info.c;                                                   \
      const float4 high = i || COUNT > 2 ? LOAD_IF(t, position(p.n, next, p.h, p.w), more) : low;           \
      v = c + (int4)(0, 1, 2, 3) >= 0 ? shifted(low, high, i || COUNT > 2 ? c & 3 : 0) : v;                  \
    }                                                                                                       \
  }
#define FETCH(v, p) \
  TAKE(0, x0, starts.x, v, p) TAKE(1, x1, starts.y, v, p) TAKE(2, x2, starts.z, v, p) TAKE(3, x3, starts.w, v, p)
#else
// An output position as that of an input that starts at `by`.
static inline Pos back(Pos p, int by) {
  p.AXIS -= by / UNIT;
  return p;
}

#define FETCH(v, p)                                                                                     \
  v = p.AXIS * UNIT < starts.y ? LOAD(x0, back(p, starts.x)) : p.AXIS * UNIT < starts.z ? LOAD(x1, back(p, starts.y)) \
    : p.AXIS * UNIT < starts.w ? LOAD(x2, back(p, starts.z)) : LOAD(x3, back(p, starts.w));
#endif

__kernel void concat(INPUT(x0), INPUT(x1), INPUT(x2), INPUT(x3), OUTPUT(out), Tensor region, int first, int4 starts) {
  Pos p, q;
  const int owned = locate_pair(region, &p, &q);
  if (!owned) return;
  p.AXIS += first / UNIT, q.AXIS += first / UNIT;
  float4 a = 0.0f, b = 0.0f;
  FETCH(a, p) FETCH(b, q)
  STORE(out, p, a);
  if (owned == 2) STORE(out, q, b);
}
