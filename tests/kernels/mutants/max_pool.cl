// The maximum of each 3x3 window, with steps of 2 and one pixel of padding.
#include "common.h"

__kernel void max_pool(__read_only image2d_t x, __write_only image2d_t y, int height, int width, int out_height,
                       int out_width) {
  const int block = get_global_id(0), out_column = get_global_id(1), line = get_global_id(2);
  const int batch = line / out_height, out_row = line % out_height;
  const int top = 2 * out_row - 1, left = 2 * out_column - 1;
  FLOAT4 most = (FLOAT4)(-INFINITY);
  for (int row = max(top, 0); row < min(top + 3, height); row++) {
    for (int column = max(left, 0); column < min(left + 3, width); column++) {
      most = fmax(most, READ(x, block * width + column, batch * height + row));
    }
  }
  WRITE(y, block * out_width + out_column, line, most);
}
