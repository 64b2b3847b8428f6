#include "clops.h"

// Linear resizing of rows and columns. A table entry is the two input indexes and the second one's weight as
// float bits. The host works those out in float64. A negative index stands for `padding`.
#define TABLE __global const int4 *restrict

// A weight of 0 must not turn an infinity into NaN.
static inline float4 blend(float4 a, float4 b, float weight) {
  return weight == 0.0f ? a : mad(b, weight, a * (1.0f - weight));
}

#define AT(h, w) LOAD(x, position(p.n, p.s, h, w))
#define ROW(h) blend(AT(h, max(column.x, 0)), AT(h, column.y), as_float(column.z))

// A work-item owns ROWS output rows, and blends an input row that they share once. It takes every other row,
// since a GPU stores two rows of an image together, and writes them best at the same time.
__kernel void resize(INPUT(x), OUTPUT(out), TABLE rows, TABLE columns, Tensor grid, float padding) {
  Pos p;
  if (!locate(grid, get_global_id(0), get_global_id(2), &p)) return;
  p.h = (p.h & ~1) * ROWS + (p.h & 1);
  const int4 column = columns[p.w];
  int2 held = -1;
  float4 upper = 0.0f, lower = 0.0f;
#pragma unroll
  for (int r = 0; r < ROWS; r++, p.h += 2) {
    if (p.h >= INFO(out).h) return;
    const int4 row = rows[p.h];
    const int top = max(row.x, 0);
    if (top != held.x) upper = top == held.y ? lower : ROW(top);
    if (row.y != held.y) lower = ROW(row.y);
    held = (int2)(top, row.y);
    STORE(out, p, (row.x | column.x) < 0 ? (float4)(padding) : blend(upper, lower, as_float(row.z)));
  }
}
