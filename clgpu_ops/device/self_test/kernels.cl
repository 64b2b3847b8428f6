// ReLU, written as a user would.
#ifdef HALF
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
#define read_image read_imageh
#define write_image write_imageh
typedef half4 Texel;
#else
#define read_image read_imagef
#define write_image write_imagef
typedef float4 Texel;
#endif

__constant sampler_t EXACT = CLK_NORMALIZED_COORDS_FALSE | CLK_ADDRESS_CLAMP | CLK_FILTER_NEAREST;

__kernel void on_images(__read_only image2d_t x, __write_only image2d_t y) {
  const int2 at = (int2)(get_global_id(0), get_global_id(1));
  write_image(y, at, fmax(read_image(x, EXACT, at), (Texel)(0)));
}

__kernel void on_buffers(__global const float *x, __global float *y) {
  y[get_global_id(0)] = fmax(x[get_global_id(0)], 0.0f);
}
