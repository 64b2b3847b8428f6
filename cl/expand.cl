#include "clops.h"

// Tiles or repeats a tensor. A work-item writes all the copies of its texels: along an axis, copy k of position i is
// at i * spread + k * step. METHOD chooses among four kernels that do so.
#define TEXELS 0
#define PAIRS 1
#define ALIGNED 2
#define BITS 3

#define EACH(k, axis) for (k.axis = 0; k.axis < times.axis; k.axis++)
#define FOR_COPIES(k) Pos k; EACH(k, n) EACH(k, s) EACH(k, h) EACH(k, w)
#define ALONG(p, k, axis) p.axis * spread.axis + k.axis * step.axis
#define COPY(p, k, b) position(ALONG(p, k, n), ALONG(p, k, s) + b, ALONG(p, k, h), ALONG(p, k, w))
#define ARGUMENTS INPUT(x), OUTPUT(out), Tensor grid_info, Pos times, Pos spread, Pos step

#if METHOD == TEXELS
// For any tensors. Where a few channels are copied into other lanes, a work-item owns a whole pixel. IN and OUT are
// then the numbers of channels, as constants, so that moving a lane costs nothing. Otherwise IN is 0.
#if IN
#define BLOCKS ((OUT + 3) / 4)
#define CHANNEL(o) (REPEAT ? min(o, OUT - 1) / (OUT / IN) : (o) % IN)
#define LANE(o) lane(texels[CHANNEL(o) / 4], CHANNEL(o) % 4)
#define VALUE(b) (float4)(LANE(4 * b), LANE(4 * b + 1), LANE(4 * b + 2), LANE(4 * b + 3))
#else
#define BLOCKS 1
#define VALUE(b) texels[0]
#endif

__kernel void expand(ARGUMENTS) {
  FOR_OWNED(grid, p) {
    const float4 texels[2] = {LOAD(x, p), IN > 4 ? LOAD(x, position(p.n, 1, p.h, p.w)) : (float4)(0.0f)};
    FOR_COPIES(k) {
#pragma unroll
      for (int b = 0; b < BLOCKS; b++) STORE(out, COPY(p, k, b), VALUE(b));
    }
  }
}

#elif METHOD == PAIRS
// For a GPU, with two loads in flight.
__kernel void expand(ARGUMENTS) {
  Pos p, q;
  const int owned = owns_pair(grid, &p, &q);
  if (!owned) return;
  const float4 a = LOAD(x, p), b = LOAD(x, q);
  FOR_COPIES(k) {
    STORE(out, COPY(p, k, 0), a);
    if (owned == 2) STORE(out, COPY(q, k, 0), b);
  }
}

#elif METHOD == ALIGNED
// For tiling images in which each H x W plane is a rectangle. A GPU stores an image in patches, and is slow to write
// parts of them. So for each copy the work-items shift to line up with the output's patches, and read the input again,
// from the cache. The grid is (columns, rows, planes), with enough columns and rows to spare for that shift.
#define CORNER(t, plane) (int2)(offset(plane, INFO(t).across), offset(plane, INFO(t).down))

// `copies` has the x and y from a plane's first copy to each of its `count`. A patch's sides are powers of two.
__kernel void expand(INPUT(x), OUTPUT(out), __global const int2 *restrict copies, int count, int2 patch,
                     Divisor blocks) {
  const Pos plane = position(divide(get_global_id(2), blocks), modulo(get_global_id(2), blocks), 0, 0);
  if (plane.n >= INFO(x).n) return;
  const int2 own = (int2)(get_global_id(0), get_global_id(1)), source = CORNER(x, plane), first = CORNER(out, plane);
#pragma unroll 1
  for (int k = 0; k < count; k++) {
    const int2 target = first + copies[k], at = own - (target & (patch - 1));
    const bool inside = (uint)at.x < INFO(x).w && (uint)at.y < INFO(x).h;
    if (inside) write_imagef(out, target + at, read_imagef(x, EXACT, source + at));
  }
}

#elif METHOD == BITS
// For a CPU, between buffers of texels. A work-item has RUN neighbours, and writes each copy of them from end to end,
// with no conversion from fp16.
#if out_HALF && defined(__EMBEDDED_PROFILE__)
typedef uint2 Texel;
#elif out_HALF
typedef ulong Texel;
#else
typedef uint4 Texel;
#endif

__kernel void expand(ARGUMENTS) {
  const uint first = get_global_id(0) * RUN;
  Pos p;
  if (!locate(INFO(grid), first, get_global_id(2), &p)) return;
  const Pos next = next_texel(INFO(grid), p);
  const int count = min((uint)RUN, INFO(grid).grid_x - first);
  __global const Texel *source = (__global const Texel *)x + offset(p, INFO(x).across);
  FOR_COPIES(k) {
    const int start = offset(COPY(p, k, 0), INFO(out).across);
    const int stride = offset(COPY(next, k, 0), INFO(out).across) - start;
    __global Texel *target = (__global Texel *)out + start;
    for (int i = 0; i < count; i++) target[i * stride] = source[i];
  }
}
#endif
