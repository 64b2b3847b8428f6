#pragma OPENCL EXTENSION cl_khr_fp16 : enable
#define JOIN_(a, b) a##b
#define JOIN(a, b) JOIN_(a, b)
#if defined(DATA_TYPE)
#define TEXEL JOIN(DATA_TYPE, 4)
#define READ JOIN(read_image, CMD_DATA_TYPE)
#define WRITE JOIN(write_image, CMD_DATA_TYPE)
#elif defined(FLT4)
#define TEXEL FLT4
#define READ READ_IMAGE
#define WRITE WRITE_IMAGE
#else
#define TEXEL FLOAT4
#define READ RI_F
#define WRITE WI_F
#endif
__constant sampler_t S = CLK_NORMALIZED_COORDS_FALSE | CLK_ADDRESS_CLAMP | CLK_FILTER_NEAREST;

// 2 * x under the presets of MACE, MindSpore, MNN and TNN. SLOW=1 wastes time, so that a search has a winner.
__kernel void twice(__read_only image2d_t x, __write_only image2d_t y) {
  volatile float waste = 0;
  for (int i = 0; i < SLOW * 200000; i++) waste += 1;
  int2 at = (int2)(get_global_id(0), get_global_id(1));
  TEXEL v = READ(x, S, at);
  WRITE(y, at, v + v);
}
