// A 3x3 depthwise convolution with one pixel of padding, then ReLU6. The weights are an image of shape 1, C, 3, 3.
#include "common.h"

__kernel void depthwise(__read_only image2d_t x, __read_only image2d_t weights, __write_only image2d_t y, int height,
                        int width) {
  const int block = get_global_id(0), out_column = get_global_id(1), line = get_global_id(2);
  FLOAT4 sum = (FLOAT4)(0);
  for (int down = 0; down < 3; down++) {
    const int row = line % height + down - 1;
    // The sampler gives zeros outside the image, so a coordinate of -1 stands for the padding.
    const int at_y = row < 0 || row >= height ? -1 : line + down - 1;
    for (int across = 0; across < 3; across++) {
      const int column = out_column + across - 1;
      const int at_x = column < 0 || column >= width ? -1 : block * width + column;
      sum += READ(x, at_x, at_y) * READ(weights, 3 * block + across, down);
    }
  }
  WRITE(y, block * width + out_column, line, clamp(sum, (FLOAT)0, (FLOAT)6));
}
