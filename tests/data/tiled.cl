// 2 * x, TILE elements to a work-item. TILE=1 is slow on purpose, so that a search has a winner.
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
__kernel void tiled(__global const REAL *x, __global REAL *y, int count) {
  volatile float waste = 0;
  for (int i = 0; i < (TILE == 1) * 200000; i++) waste += 1;
  for (int i = get_global_id(0) * TILE; i < min(count, (int)(get_global_id(0) + 1) * TILE); i++) y[i] = 2 * x[i];
}
