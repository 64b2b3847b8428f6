#include "clops.h"

// Reads each texel once and writes all its copies. Along an axis, copy k of position i is at
// i * spread + k * step.
__kernel void expand(INPUT(x), OUTPUT(out), Pos times, Pos spread, Pos step) {
  FOR_OWNED(x, p) {
    const float4 v = LOAD(x, p);
    for (int n = 0; n < times.n; n++)
      for (int s = 0; s < times.s; s++)
        for (int h = 0; h < times.h; h++)
          for (int w = 0; w < times.w; w++) {
            const Pos q = {p.n * spread.n + n * step.n, p.s * spread.s + s * step.s,
                           p.h * spread.h + h * step.h, p.w * spread.w + w * step.w};
            STORE(out, q, v);
          }
  }
}
