#include "clops.h"

// Copies the elements, in their file's order, into a tensor of another shape.

// The input element with a flat index. AXIS0 to AXIS3 are the input's axes in its file's order, and d1 to d3
// their sizes. Here `s` holds a channel.
static inline Pos unravel(int index, Divisor d1, Divisor d2, Divisor d3) {
  const int line = divide(index, d3), plane = divide(line, d2);
  Pos e;
  e.AXIS0 = divide(plane, d1), e.AXIS1 = modulo(plane, d1), e.AXIS2 = modulo(line, d2), e.AXIS3 = modulo(index, d3);
  return e;
}

// Declares v, the output texel at p. `step` is each output axis's step in the file's order.
// With WHOLE, every output texel is an input texel.
#define FETCH(v, p)                                                                                  \
  float v##_lanes[4];                                                                                \
  float4 v;                                                                                          \
  _Pragma("unroll") for (int i = 0; i < (WHOLE ? 1 : 4); i++) {                                      \
    const Pos at = position(p.n, min(4 * p.s + i, INFO(out).c - 1), p.h, p.w);                       \
    const Pos e = unravel(offset(at, step), d1, d2, d3);                                             \
    v = LOAD(x, position(e.n, e.s >> 2, e.h, e.w));                                                  \
    v##_lanes[i] = lane(v, e.s & 3);                                                                 \
  }                                                                                                  \
  if (!WHOLE) v = (float4)(v##_lanes[0], v##_lanes[1], v##_lanes[2], v##_lanes[3]);

__kernel void reshape(INPUT(x), OUTPUT(out), Pos step, Divisor d1, Divisor d2, Divisor d3) {
  Pos p, q;
  const int owned = owns_pair(out, &p, &q);
  if (!owned) return;
  FETCH(a, p) FETCH(b, q)
  STORE(out, p, a);
  if (owned == 2) STORE(out, q, b);
}
