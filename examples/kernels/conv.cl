// A convolution with a K x K filter, in the nhc4w4 format. Give K with -D.
// It has a planted fault, which -D MENDED takes out.

__constant sampler_t nearest = CLK_NORMALIZED_COORDS_FALSE | CLK_ADDRESS_CLAMP | CLK_FILTER_NEAREST;

// Four channels of the input, or zeros in the padding. `size` is the input's width and height.
float4 input_at(__read_only image2d_t x, int2 size, int batch, int block, int row, int column) {
#ifdef MENDED
  if (column < 0 || column >= size.x) return 0.0f;
#endif
  if (row < 0 || row >= size.y) return 0.0f;
  return read_imagef(x, nearest, (int2)(block * size.x + column, batch * size.y + row));
}

// The weights with which four input channels go into one output channel.
float4 weights_at(__read_only image2d_t w, int channel, int block, int row, int column) {
  return read_imagef(w, nearest, (int2)(block * K + column, channel * K + row));
}

// One texel for each work-item. Global size: blocks.
__kernel void conv(__read_only image2d_t x, __read_only image2d_t w, __write_only image2d_t y,
                   int2 size, int2 out_size, int stride, int pad) {
  const int block = get_global_id(0), column = get_global_id(1), line = get_global_id(2);
  const int batch = line / out_size.y, row = line % out_size.y;
  float4 sum = 0.0f;
  for (int b = 0; b < get_image_width(w) / K; b++)
    for (int i = 0; i < K; i++)
      for (int j = 0; j < K; j++) {
        const float4 v = input_at(x, size, batch, b, row * stride - pad + i, column * stride - pad + j);
        sum += (float4)(dot(v, weights_at(w, 4 * block, b, i, j)), dot(v, weights_at(w, 4 * block + 1, b, i, j)),
                        dot(v, weights_at(w, 4 * block + 2, b, i, j)), dot(v, weights_at(w, 4 * block + 3, b, i, j)));
      }
  write_imagef(y, (int2)(block * out_size.x + column, line), sum);
}

// Four texels in a row for each work-item, which share the weights. Global size: blocks, with a quarter of the width.
__kernel void conv_wide(__read_only image2d_t x, __read_only image2d_t w, __write_only image2d_t y,
                        int2 size, int2 out_size, int stride, int pad) {
  const int block = get_global_id(0), first = 4 * get_global_id(1), line = get_global_id(2);
  const int batch = line / out_size.y, row = line % out_size.y;
  float4 sums[4] = {(float4)(0.0f), (float4)(0.0f), (float4)(0.0f), (float4)(0.0f)};
  for (int b = 0; b < get_image_width(w) / K; b++)
    for (int i = 0; i < K; i++)
      for (int j = 0; j < K; j++) {
        const float4 w0 = weights_at(w, 4 * block, b, i, j), w1 = weights_at(w, 4 * block + 1, b, i, j);
        const float4 w2 = weights_at(w, 4 * block + 2, b, i, j), w3 = weights_at(w, 4 * block + 3, b, i, j);
        for (int t = 0; t < 4; t++) {
          const float4 v = input_at(x, size, batch, b, row * stride - pad + i, (first + t) * stride - pad + j);
          sums[t] += (float4)(dot(v, w0), dot(v, w1), dot(v, w2), dot(v, w3));
        }
      }
  for (int t = 0; t < 4; t++)
    if (first + t < out_size.x) write_imagef(y, (int2)(block * out_size.x + first + t, line), sums[t]);
}
