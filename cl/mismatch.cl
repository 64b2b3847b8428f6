#include "clops.h"

// Compares two tensors on the device, for the tuner. It sets out's one element to 1 if they differ anywhere.
__kernel void mismatch(INPUT(x), INPUT(y), OUTPUT(out), float rtol, float atol) {
  Pos p;
  if (!owns(x, &p)) return;
  const float4 a = keep_lanes(LOAD(x, p), INFO(x).c - 4 * p.s), b = keep_lanes(LOAD(y, p), INFO(x).c - 4 * p.s);
  const int4 close = isfinite(b) && fabs(a - b) <= atol + rtol * fabs(b);
  if (!all(a == b || (isnan(a) && isnan(b)) || close)) STORE(out, position(0, 0, 0, 0), (float4)(1.0f));
}
