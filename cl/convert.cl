#include "clops.h"

// Copies a tensor into another format, storage or precision: it packs, unpacks and converts.
// The grid covers the texels of OWNER, which is x or out. With PAIR, a work-item moves two.
__kernel void convert(INPUT(x), OUTPUT(out)) {
#if PAIR
  Pos p, q;
  const int owned = locate_pair(INFO(OWNER), &p, &q);
  if (!owned) return;
  const float4 a = LOAD(x, p), b = LOAD(x, q);
  STORE(out, p, a);
  if (owned == 2) STORE(out, q, b);
#else
  FOR_OWNED(OWNER, p) STORE(out, p, LOAD(x, p));
#endif
}
