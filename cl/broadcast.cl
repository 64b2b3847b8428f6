#include "clops.h"
#include "fusion.h"

// Elementwise operators on tensors that differ in shape or layout. LOAD broadcasts along n, h, w and the blocks.

// A single channel fills all four lanes.
static inline float4 broadcast_lanes(float4 v, Tensor t) { return t.c == 1 ? v.xxxx : v; }
#define READ(t, at) broadcast_lanes(LOAD(t, at), t##_info)

__kernel void broadcast(FUSED_ARGUMENTS) {
  Pos p, q;
  const int owned = owns_pair(out, &p, &q);
  if (!owned) return;
  float4 a = READ(x, p), b = READ(x, q);
  APPLY_ALL(a, p) APPLY_ALL(b, q)
  STORE(out, p, a);
  if (owned == 2) STORE(out, q, b);
}
