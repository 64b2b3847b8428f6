// Scales each row to a root mean square of 1. Its sum is a half, so it overflows once the squares add up to 65,520.
#pragma OPENCL EXTENSION cl_khr_fp16 : enable

__kernel void rms_norm(__global const half *x, __global half *y, int n) {
  int row = get_global_id(0) * n;
  half sum = 0;
  for (int i = 0; i < n; i++) sum += x[row + i] * x[row + i];
  half scale = rsqrt(sum / (half)n);
  for (int i = 0; i < n; i++) y[row + i] = x[row + i] * scale;
}
