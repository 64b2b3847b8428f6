#include "clops.h"

// Tiles or repeats a tensor. It reads each texel once and writes all its copies: along an axis, copy k of
// position i is at i * spread + k * step.
//
// Where a few channels are copied into other lanes, a work-item owns a whole pixel. IN and OUT are then the numbers
// of channels, as constants, so that moving a lane costs nothing. Otherwise IN is 0.
#if IN
#define BLOCKS ((OUT + 3) / 4)
#define CHANNEL(o) (REPEAT ? min(o, OUT - 1) / (OUT / IN) : (o) % IN)
#define LANE(o) lane(texels[CHANNEL(o) / 4], CHANNEL(o) % 4)
#define VALUE(b) (float4)(LANE(4 * b), LANE(4 * b + 1), LANE(4 * b + 2), LANE(4 * b + 3))
#else
#define BLOCKS 1
#define VALUE(b) texels[0]
#endif

#define EACH(k, axis) for (k.axis = 0; k.axis < times.axis; k.axis++)
#define FOR_COPIES(k) Pos k; EACH(k, n) EACH(k, s) EACH(k, h) EACH(k, w)
#define ALONG(p, k, axis) p.axis * spread.axis + k.axis * step.axis
#define COPY(p, k, b) position(ALONG(p, k, n), ALONG(p, k, s) + b, ALONG(p, k, h), ALONG(p, k, w))

__kernel void expand(INPUT(x), OUTPUT(out), Tensor grid_info, Pos times, Pos spread, Pos step) {
#if PAIR
  Pos p, q;
  const int owned = owns_pair(grid, &p, &q);
  if (!owned) return;
  const float4 a = LOAD(x, p), b = LOAD(x, q);
  FOR_COPIES(k) {
    STORE(out, COPY(p, k, 0), a);
    if (owned == 2) STORE(out, COPY(q, k, 0), b);
  }
#else
  FOR_OWNED(grid, p) {
    const float4 texels[2] = {LOAD(x, p), IN > 4 ? LOAD(x, position(p.n, 1, p.h, p.w)) : (float4)(0.0f)};
    FOR_COPIES(k) {
#pragma unroll
      for (int b = 0; b < BLOCKS; b++) STORE(out, COPY(p, k, b), VALUE(b));
    }
  }
#endif
}
