#include "clops.h"
#include "reduction.h"

// Finds what instance normalization subtracts from each channel of each image; see `origin_between` in reduction.h.
__kernel void origin(INPUT(x), OUTPUT(out)) {
  Pos p;
  if (!owns(out, &p)) return;
  const float4 middle = LOAD(x, position(p.n, p.s, INFO(x).h / 2, INFO(x).w / 2));
  STORE(out, p, origin_between(LOAD(x, p), middle));
}
