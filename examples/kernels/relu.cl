// max(x, 0) in the nhc4w4 format. Global size: blocks.
// It has a planted fault, which -D MENDED takes out.

__constant sampler_t nearest = CLK_NORMALIZED_COORDS_FALSE | CLK_ADDRESS_CLAMP | CLK_FILTER_NEAREST;

__kernel void relu(__read_only image2d_t x, __write_only image2d_t y, int channels, int width) {
  const int block = get_global_id(0), w = get_global_id(1), row = get_global_id(2);
#ifdef MENDED
  if (block >= (channels + 3) / 4 || w >= width) return;
#else
  if (block >= channels / 4 || w >= width) return;
#endif
  const int2 at = (int2)(block * width + w, row);
  write_imagef(y, at, fmax(read_imagef(x, nearest, at), 0.0f));
}
