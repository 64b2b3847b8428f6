#include "clops.h"

// Reads each texel once and writes all its copies. Along an axis, copy k of position i is at
// i * spread + k * step.
//
// Copies of a few channels that fill no whole block move between lanes. Then a work-item owns a pixel, and the
// numbers of channels are the constants IN and OUT, so that moving a lane costs nothing.
#if IN
#define BLOCKS ((OUT + 3) / 4)
#define CHANNEL(o) (REPEAT ? min(o, OUT - 1) / (OUT / IN) : (o) % IN)
#define LANE(o) lane(texels[CHANNEL(o) / 4], CHANNEL(o) % 4)
#define VALUE(b) (float4)(LANE(4 * b), LANE(4 * b + 1), LANE(4 * b + 2), LANE(4 * b + 3))
#else
#define BLOCKS 1
#define VALUE(b) texels[0]
#endif

__kernel void expand(INPUT(x), OUTPUT(out), Tensor grid_info, Pos times, Pos spread, Pos step) {
  FOR_OWNED(grid, p) {
    const float4 texels[2] = {LOAD(x, p), IN > 4 ? LOAD(x, position(p.n, 1, p.h, p.w)) : (float4)(0.0f)};
    for (int n = 0; n < times.n; n++)
      for (int s = 0; s < times.s; s++)
        for (int h = 0; h < times.h; h++)
          for (int w = 0; w < times.w; w++)
#pragma unroll
            for (int b = 0; b < BLOCKS; b++) {
              const Pos q = {p.n * spread.n + n * step.n, p.s * spread.s + s * step.s + b,
                             p.h * spread.h + h * step.h, p.w * spread.w + w * step.w};
              STORE(out, q, VALUE(b));
            }
  }
}
