#include "clops.h"

// The general data movement. Each index along each output axis has a table entry (n, c, h, w), and an output
// element is the input element at the sum of its four entries. A negative n in any of them stands for `padding`.
// LANES says how the four lanes of an output texel relate:
#define WHOLE 0     // they are one input texel, and `c` has an entry for each block;
#define CHANNELS 1  // they differ only in the input's channel, and `c` has those four channels for each block;
#define APART 2     // they may come from anywhere, and `c` has an entry for each channel.

#define TABLE __global const int4 *restrict

static inline float4 fetch(INPUT(x), TABLE n, TABLE c, TABLE h, TABLE w, float padding, Pos p) {
  const int4 a = n[p.n], b = h[p.h], d = w[p.w], base = a + b + d;
  const int outside = a.x | b.x | d.x;
#if LANES == WHOLE
  const int4 own = c[p.s], e = base + own;
  return (outside | own.x) < 0 ? (float4)(padding) : LOAD(x, position(e.x, e.y >> 2, e.z, e.w));
#elif LANES == CHANNELS
  if (outside < 0) return (float4)(padding);
  const int4 own = c[p.s], from = max(own, 0) + base.y, block = from >> 2;
#define BLOCK(i) LOAD(x, position(base.x, i, base.z, base.w))
  const float4 first = BLOCK(block.x), last = block.w == block.x ? first : BLOCK(block.w);
#define EITHER(i) (i == block.x ? first : i == block.w ? last : BLOCK(i))
  const float4 v = (float4)(lane(first, from.x & 3), lane(EITHER(block.y), from.y & 3),
                            lane(EITHER(block.z), from.z & 3), lane(last, from.w & 3));
  return own < 0 ? (float4)(padding) : v;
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

__kernel void gather(INPUT(x), OUTPUT(out), TABLE n, TABLE c, TABLE h, TABLE w, float padding) {
  Pos p, q;
  const int owned = owns_pair(out, &p, &q);
  if (!owned) return;
  const float4 a = fetch(x, x_info, n, c, h, w, padding, p), b = fetch(x, x_info, n, c, h, w, padding, q);
  STORE(out, p, a);
  if (owned == 2) STORE(out, q, b);
}
