// The mean of each row, by a tree reduction in local memory. One work-group takes one row.
#include "common.h"

#define ITEMS 16

__kernel void row_mean(__global const FLOAT *x, __global FLOAT *y, int width) {
  __local float partial[ITEMS];
  const int item = get_local_id(0), row = get_group_id(0);
  float sum = 0;
  for (int i = item; i < width; i += ITEMS) sum = sum + x[row * width + i];
  partial[item] = sum;
  for (int step = ITEMS / 2; step > 0; step /= 2) {
    barrier(CLK_LOCAL_MEM_FENCE);
    if (item < step) partial[item] += partial[item + step];
  }
  if (item == 0) y[row] = (FLOAT)(partial[0] / width);
}
