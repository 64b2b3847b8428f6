#include "clops.h"

// Moves elements by tables of indexes, for slice, split, pad, nearest resize and others.
//
// Each index along each output axis has a table entry (n, c, h, w). An output element is the input element at the
// sum of its four entries, or `padding` if any of them has a negative n.
// LANES says how the four lanes of an output texel relate:
#define WHOLE 0     // they are one input texel, and `c` has an entry for each block;
#define CHANNELS 1  // they differ only in the input's channel, and `c` has those four channels for each block;
#define APART 2     // they may come from anywhere, and `c` has an entry for each channel.

// With SEPARATE, each axis moves only along itself, and an entry is just that one index.
#if SEPARATE
#define TABLE __global const int *restrict
#else
#define TABLE __global const int4 *restrict
#endif
#define BLOCKS __global const int4 *restrict

static inline float4 fetch(PASSED(x), TABLE n, BLOCKS c, TABLE h, TABLE w, float padding, Pos p) {
#if SEPARATE
  const int4 base = (int4)(n[p.n], 0, h[p.h], w[p.w]);
  const int outside = base.x | base.z | base.w;
#else
  const int4 a = n[p.n], b = h[p.h], d = w[p.w], base = a + b + d;
  const int outside = a.x | b.x | d.x;
#endif
#if LANES == WHOLE
  const int4 own = c[p.s], e = base + own;
  const bool present = (outside | own.x) >= 0;
  const float4 v = LOAD_IF(x, position(e.x, e.y >> 2, e.z, e.w), present);
  return present ? v : (float4)(padding);
#elif LANES == CHANNELS
  const int4 own = c[p.s], from = max(own, (int4)(0)) + base.y, block = from >> 2;
#define LANE(l) lane(LOAD_IF(x, position(base.x, block.l, base.z, base.w), outside >= 0), from.l & 3)
#if SPAN == 4
  const float4 v = (float4)(LANE(x), LANE(y), LANE(z), LANE(w));
#else
  // All four come from SPAN blocks: the lowest and the highest.
  const int low = min(min(block.x, block.y), min(block.z, block.w));
  const int high = max(max(block.x, block.y), max(block.z, block.w));
  const float4 first = LOAD_IF(x, position(base.x, low, base.z, base.w), outside >= 0);
  const float4 last = SPAN == 1 ? first : LOAD_IF(x, position(base.x, high, base.z, base.w), outside >= 0);
#define EITHER(l) lane(block.l == low ? first : last, from.l & 3)
  const float4 v = (float4)(EITHER(x), EITHER(y), EITHER(z), EITHER(w));
#endif
  return (own | outside) < 0 ? (float4)(padding) : v;
#else
  float v[4];
#pragma unroll
  for (int i = 0; i < 4; i++) {
    const int4 own = c[4 * p.s + i], e = base + own;
    v[i] = (outside | own.x) < 0 ? padding : LOAD_ONE(x, e.x, e.y, e.z, e.w);
  }
  return (float4)(v[0], v[1], v[2], v[3]);
#endif
}

__kernel void gather(INPUT(x), OUTPUT(out), TABLE n, BLOCKS c, TABLE h, TABLE w, float padding) {
  Pos p, q;
  const int owned = owns_pair(out, &p, &q);
  if (!owned) return;
  const float4 a = fetch(PASS(x), n, c, h, w, padding, p), b = fetch(PASS(x), n, c, h, w, padding, q);
  STORE(out, p, a);
  if (owned == 2) STORE(out, q, b);
}
