// y = leaky_relu(x * gain - plane), with one gain for each channel and one plane for all channels.
#include "common.h"

__kernel void scale_shift(__read_only image2d_t x, __read_only image2d_t gain, __read_only image2d_t plane,
                          __write_only image2d_t y, int channels, int height, int width) {
  const int block = get_global_id(0), column = get_global_id(1), line = get_global_id(2);
  if (column >= width) return;
  const int at = block * width + column;
  const FLOAT4 scaled = READ(x, at, line) * READ(gain, block, 0);
  const FLOAT4 shift = READ(plane, column, line % height).xxxx;
  const FLOAT4 value = scaled - shift;
  const FLOAT4 result = fmax(value, value * (FLOAT)0.125f);
  WRITE(y, at, line, first_lanes(result, channels - 4 * block, 0));
}
