// Normalizes each row to a mean of 0 and a variance of 1, then applies a gain and an offset for each column.
#include "common.h"

__kernel void layer_norm(__global const FLOAT *x, __global const FLOAT *gain, __global const FLOAT *offset,
                         __global FLOAT *y, int width) {
  const int start = get_global_id(0) * width;
  float total = 0, squares = 0;
  for (int i = 0; i < width; i++) total += x[start + i];
  const FLOAT mean = (FLOAT)(total / width);
  for (int j = 0; j < width; j++) {
    const FLOAT distance = x[start + j] - mean;
    squares += (float)distance * distance;
  }
  const FLOAT factor = (FLOAT)rsqrt(squares / width + 1e-5f);
  for (int k = 0; k < width; k++) y[start + k] = (x[start + k] - mean) * factor * gain[k] + offset[k];
}
