// Softmax over the channels of an image. The global size is the width and N * H.
#include "common.h"

__kernel void softmax(__read_only image2d_t x, __write_only image2d_t y, int channels, int width) {
  const int column = get_global_id(0), line = get_global_id(1), blocks = (channels + 3) / 4;
  FLOAT4 most = (FLOAT4)(-INFINITY);
  for (int b = 0; b < blocks; b++) {
    const FLOAT4 texel = READ(x, b * width + column, line);
    most = fmax(most, first_lanes(texel, channels - 4 * b, -INFINITY));
  }
  const FLOAT peak = fmax(fmax(most.x, most.y), fmax(most.z, most.w));
  FLOAT total = 0;
  for (int block = 0; block < blocks; block++) {
    const FLOAT4 powers = exp(READ(x, block * width + column, line) - peak);
    const FLOAT4 used = first_lanes(powers, channels - 4 * block, 0);
    total += used.x + used.y + used.z + used.w;
  }
  for (int out = 0; out < blocks; out++) {
    const FLOAT4 shares = exp(READ(x, out * width + column, line) - peak) / total;
    WRITE(y, out * width + column, line, first_lanes(shares, channels - 4 * out, 0));
  }
}
