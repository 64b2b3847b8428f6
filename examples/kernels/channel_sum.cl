// The sum over the channels, in the nhc4w4 format. Global size: the output's image.
// It has a planted fault, which -D MENDED takes out.

__constant sampler_t nearest = CLK_NORMALIZED_COORDS_FALSE | CLK_ADDRESS_CLAMP | CLK_FILTER_NEAREST;

__kernel void channel_sum(__read_only image2d_t x, __write_only image2d_t y, int channels, int width) {
  const int w = get_global_id(0), row = get_global_id(1);
  float4 sum = 0.0f;
  for (int c = 0; c < channels; c += 4) {
    float4 v = read_imagef(x, nearest, (int2)(c / 4 * width + w, row));
#ifdef MENDED
    v = select((float4)(0.0f), v, c + (int4)(0, 1, 2, 3) < channels);
#endif
    sum += v;
  }
  write_imagef(y, (int2)(w, row), (float4)(sum.x + sum.y + sum.z + sum.w, 0.0f, 0.0f, 0.0f));
}
