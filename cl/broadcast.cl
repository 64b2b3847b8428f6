#include "clops.h"
#include "fusion.h"

// Elementwise operators on tensors that differ in shape or layout.
#define READ(t, at) LOAD_BROADCAST(t, at)

__kernel void broadcast(FUSED_ARGUMENTS) {
  Pos p, q;
  const int owned = owns_pair(out, &p, &q);
  if (!owned) return;
  float4 a = READ(x, p), b = READ(x, q);
  APPLY_ALL(a, p) APPLY_ALL(b, q)
  STORE(out, p, a);
  if (owned == 2) STORE(out, q, b);
}
