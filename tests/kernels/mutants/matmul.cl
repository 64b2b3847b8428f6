// y = a @ b on plain buffers, four terms at a time. The global size is the columns and the rows, rounded up.
#include "common.h"

__kernel void matmul(__global const FLOAT *a, __global const FLOAT *b, __global FLOAT *y, int rows, int depth,
                     int columns) {
  const int column = get_global_id(0), row = get_global_id(1);
  if (column >= columns || row >= rows) return;
  __global const FLOAT *left = a + row * depth, *right = b + column;
  FLOAT sum = (FLOAT)0;
  int k = 0;
  for (; k + 4 <= depth; k += 4) {
    const int at = k * columns;
    const FLOAT4 terms = (FLOAT4)(right[at], right[at + columns], right[at + 2 * columns], right[at + 3 * columns]);
    sum += dot(vload4(0, left + k), terms);
  }
  for (; k < depth; k++) sum += left[k] * right[k * columns];
  y[row * columns + column] = sum;
}
