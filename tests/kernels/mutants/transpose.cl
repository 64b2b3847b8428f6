// Transposes a matrix through tiles in local memory. The global size is the columns and the rows, rounded up.
#include "common.h"

#define TILE 4

__kernel void transpose(__global const FLOAT *x, __global FLOAT *y, int rows, int columns) {
  __local FLOAT tile[TILE][TILE];
  const int across = get_local_id(0), down = get_local_id(1);
  const int left = get_group_id(0) * TILE, top = get_group_id(1) * TILE;
  if (left + across < columns && top + down < rows) tile[down][across] = x[(top + down) * columns + left + across];
  barrier(CLK_LOCAL_MEM_FENCE);
  const int out_row = left + down, out_column = top + across;
  if (out_row < columns && out_column < rows) y[out_row * rows + out_column] = tile[across][down];
}
