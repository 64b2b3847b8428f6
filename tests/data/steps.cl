// Small kernels for the tests of references, rivals and pipelines. Those on images take any format.

__constant sampler_t S = CLK_NORMALIZED_COORDS_FALSE | CLK_ADDRESS_CLAMP | CLK_FILTER_NEAREST;
#define AT (int2)(get_global_id(0), get_global_id(1))

__kernel void times(__read_only image2d_t x, __write_only image2d_t y, float by) {
  write_imagef(y, AT, read_imagef(x, S, AT) * by);
}

// The same under other names, and in another order.
__kernel void renamed(float by, __read_only image2d_t source, __write_only image2d_t result) {
  write_imagef(result, AT, read_imagef(source, S, AT) * by);
}

__kernel void minus(__read_only image2d_t a, __read_only image2d_t b, __write_only image2d_t y) {
  write_imagef(y, AT, read_imagef(a, S, AT) - read_imagef(b, S, AT));
}

// Copies only the first `rows` rows of the image.
__kernel void top(__read_only image2d_t x, __write_only image2d_t y, int rows) {
  if (get_global_id(1) < rows) write_imagef(y, AT, read_imagef(x, S, AT));
}

// Adds the last lane to the others, whether it is used or not.
__kernel void leak(__read_only image2d_t x, __write_only image2d_t y) {
  const float4 v = read_imagef(x, S, AT);
  write_imagef(y, AT, v + (float4)(v.www, 0.0f));
}

// Takes longer with more `rounds`. The result is x * by whatever they are, if `zero` is 0.
__kernel void flat(__global const float *x, __global float *y, float by, int rounds, float zero) {
  const int i = get_global_id(0);
  float v = x[i];
  for (int round = 0; round < rounds; round++) v += v * zero;
  y[i] = v * by;
}

__kernel void shifted(__global const float *x, __global float *y, long to) {
  y[get_global_id(0)] = 0.0f;
  y[get_global_id(0) + to] = x[get_global_id(0)];
}
