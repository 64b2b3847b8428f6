// 2 * x on plain buffers. Global size: the number of elements, or more.
// It has a planted fault, which -D MENDED takes out.

__kernel void twice(__global const float *x, __global float *y, int count) {
  const int i = get_global_id(0);
#ifdef MENDED
  if (i >= count) return;
#else
  if (i > count) return;
#endif
  y[i] = 2.0f * x[i];
}
