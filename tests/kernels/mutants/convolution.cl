// A 3x3 convolution with one pixel of padding. The weights are a buffer of shape O, I, 3, 3, and O is a multiple of 4.
#include "common.h"

__kernel void convolution(__read_only image2d_t x, __global const FLOAT *weights, __global const FLOAT *bias,
                          __write_only image2d_t y, int channels, int height, int width) {
  const int out_block = get_global_id(0), out_column = get_global_id(1), line = get_global_id(2);
  const int first_line = line - line % height, filter_size = 9 * channels;
  FLOAT4 sum = vload4(out_block, bias);
  for (int tap = 0; tap < 9; tap++) {
    const int row = line % height + tap / 3 - 1, column = out_column + tap % 3 - 1;
    if (row < 0 || row >= height || column < 0 || column >= width) continue;
    for (int block = 0; 4 * block < channels; block++) {
      const FLOAT4 texel = READ(x, block * width + column, first_line + row);
      const FLOAT lanes[4] = {texel.x, texel.y, texel.z, texel.w};
      for (int lane = 0; lane < min(4, channels - 4 * block); lane++) {
        __global const FLOAT *w = weights + 4 * out_block * filter_size + 9 * (4 * block + lane) + tap;
        sum += lanes[lane] * (FLOAT4)(w[0], w[filter_size], w[2 * filter_size], w[3 * filter_size]);
      }
    }
  }
  WRITE(y, out_block * width + out_column, line, sum);
}
