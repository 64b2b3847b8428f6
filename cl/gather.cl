#include "clops.h"

// How one axis of the output walks the input: index i stands for ((i / hold) % period) steps of (n, c, h, w).
typedef struct {
  Divisor size, hold, period;
  int n, c, h, w;
} Walk;

static inline int4 follow(Walk axis, int i) {
  return modulo(divide(i, axis.hold), axis.period) * (int4)(axis.n, axis.c, axis.h, axis.w);
}

static inline Pos texel_of(int4 element) {
  const Pos p = {element.x, element.y >> 2, element.z, element.w};
  return p;
}

// The general data movement: each output element is one input element. n0, n1 and n2 are the axes folded into
// the output's batch. With `whole_texels`, every output texel is an input texel as it stands.
__kernel void gather(INPUT(x), OUTPUT(out), Walk n0, Walk n1, Walk n2, Walk c, Walk h, Walk w, int whole_texels) {
  Pos p;
  if (!owns(out, &p)) return;
  const int upper = divide(p.n, n2.size);
  const int4 base = follow(n0, divide(upper, n1.size)) + follow(n1, modulo(upper, n1.size)) +
                    follow(n2, modulo(p.n, n2.size)) + follow(h, p.h) + follow(w, p.w);
#define SOURCE(i) (base + follow(c, min(4 * p.s + i, INFO(out).c - 1)))
#define ELEMENT(i) lane(LOAD(x, texel_of(SOURCE(i))), SOURCE(i).y & 3)
  float4 v;
  if (whole_texels) v = LOAD(x, texel_of(SOURCE(0)));
  else v = (float4)(ELEMENT(0), ELEMENT(1), ELEMENT(2), ELEMENT(3));
  STORE(out, p, v);
}
