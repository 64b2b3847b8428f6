#include "clops.h"

// Transposes an image into channel planes in registers: a work-item turns four channels by four pixels. It gives the
// result of planes.cl, for a FASTEST axis that is a multiple of 4.
// The grid is (blocks, FASTEST / 4, lines), and a plane has `plane_lines`.
__kernel void turn(INPUT(x), OUTPUT(out), uint lines, Divisor middle, Divisor plane_lines) {
  const int channels = INFO(x).c, block = get_global_id(0), line = get_global_id(2), quads = INFO(x).FASTEST / 4;
  if (get_global_id(0) >= (channels + 3u) / 4 || get_global_id(1) >= quads || get_global_id(2) >= lines) return;
  Pos p;
  p.s = block, p.SLOWEST = divide(line, middle), p.MIDDLE = modulo(line, middle), p.FASTEST = 4 * get_global_id(1);
  float4 v[4];
#pragma unroll
  for (int i = 0; i < 4; i++, p.FASTEST++) v[i] = LOAD(x, p);
  const int plane = plane_lines.value * quads;
  const int start = (divide(line, plane_lines) * (channels - 1) + 4 * block) * plane + line * quads + get_global_id(1);
#define PUT(i, l) \
  if (4 * block + i < channels) write_texel(out, out_HALF, start + i * plane, (float4)(v[0].l, v[1].l, v[2].l, v[3].l))
  PUT(0, x); PUT(1, y); PUT(2, z); PUT(3, w);
}
