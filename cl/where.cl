#include "clops.h"

// Takes each element from a where the condition is not 0, and from b elsewhere. All three broadcast.
__kernel void where(INPUT(condition), INPUT(a), INPUT(b), OUTPUT(out)) {
  Pos p;
  if (!owns(out, &p)) return;
  STORE(out, p, LOAD_BROADCAST(condition, p) != 0.0f ? LOAD_BROADCAST(a, p) : LOAD_BROADCAST(b, p));
}
