// What the kernels of the mutation test share. FLOAT, FLOAT4, RI_F and WI_F come from --preset tnn.
// Images are in nhc4w4: four channels a texel, at x = block * width + column and y = batch * height + row.
#pragma OPENCL EXTENSION cl_khr_fp16 : enable

__constant sampler_t SAMPLER = CLK_NORMALIZED_COORDS_FALSE | CLK_ADDRESS_CLAMP | CLK_FILTER_NEAREST;

#define READ(image, x, y) RI_F(image, SAMPLER, (int2)(x, y))
#define WRITE(image, x, y, value) WI_F(image, (int2)(x, y), value)

// A texel with `filler` in the lanes past its first `count`.
FLOAT4 first_lanes(FLOAT4 texel, int count, FLOAT filler) {
  if (count < 2) texel.y = filler;
  if (count < 3) texel.z = filler;
  if (count < 4) texel.w = filler;
  return texel;
}
