// The mean of each element and those above and below it, with zero padding, in the nhc4w4 format.
// Global size: the image. It has a planted fault, which -D MENDED takes out.

__constant sampler_t nearest = CLK_NORMALIZED_COORDS_FALSE | CLK_ADDRESS_CLAMP | CLK_FILTER_NEAREST;

__kernel void blur(__read_only image2d_t x, __write_only image2d_t y, int height) {
  const int column = get_global_id(0), row = get_global_id(1);
  float4 sum = 0.0f;
  for (int step = -1; step <= 1; step++) {
#ifdef MENDED
    if (row % height + step < 0 || row % height + step >= height) continue;
#endif
    sum += read_imagef(x, nearest, (int2)(column, row + step));
  }
  write_imagef(y, (int2)(column, row), sum / 3.0f);
}
