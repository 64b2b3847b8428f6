#include "clops.h"

#if out_HALF
typedef ushort Value;
typedef ushort4 Value4;
#define stored(v) to_half(v)
#else
typedef float Value;
typedef float4 Value4;
#define stored(v) (v)
#endif

// Transposes an image into channel planes, such as NCHW, through a tile in local memory.
//
// The output is a plain buffer of shape (batches, C, plane), where batches and plane share the axes n, h and w in any
// order. SLOWEST, MIDDLE and FASTEST name those axes. A work-group of any size moves one tile of TILE texels:
// 2^pixel_bits consecutive pixels of the plane in each of 2^block_bits channel blocks.
//
// The tile is read in the input's order. In local memory each channel's row is shifted by its misalignment in the
// output, so that it is written as aligned vectors whatever H * W is.
__kernel void planes(INPUT(x), OUTPUT(out), int pixel_bits, int block_bits, int blocks_first, int plane,
                     Divisor fastest, Divisor middle, Divisor pitch) {
  __local Value4 tile[TILE + 4 * MAX_BLOCKS];  // One row of `pitch` vectors for each channel.
  const Tensor t = INFO(x);
  const int items = group_size(), item = local_index(), blocks = 1 << block_bits;
  // Read both ids before choosing: PoCL 7.1 cannot link get_group_id with an index that is not constant.
  const int group_x = get_group_id(0), group_y = get_group_id(1);
  const int first_block = (blocks_first ? group_x : group_y) << block_bits;
  const int first_pixel = (blocks_first ? group_y : group_x) << pixel_bits;
  const int n = get_group_id(2);
  const int pixels = min(1 << pixel_bits, plane - first_pixel), channels = min(4 * blocks, t.c - 4 * first_block);
  const uint origin = (n * t.c + 4 * first_block) * plane + first_pixel;

#define BLOCK(k) (blocks_first ? (k) & (blocks - 1) : (k) >> pixel_bits)
#define PIXEL(k) (blocks_first ? (k) >> block_bits : (k) & ((1 << pixel_bits) - 1))
#define START(channel) (origin + (uint)(channel) * plane)
// Rows are ordered by lane, then block, which spreads neighbouring work-items over the memory banks.
#define IN_TILE(k, lane) \
  ((__local Value *)tile)[(lane * blocks + BLOCK(k)) * 4 * pitch.value + PIXEL(k) + (START(4 * BLOCK(k) + lane) & 3)]

  for (int batch = item; batch < TILE; batch += 4 * items) {
    Value4 v[4];
#pragma unroll
    for (int i = 0; i < 4; i++) {
      const int k = batch + i * items, pixel = n * plane + first_pixel + min(PIXEL(k), pixels - 1);
      const int line = divide(pixel, fastest);
      Pos p;
      p.s = first_block + min(BLOCK(k), (channels - 1) >> 2);
      p.SLOWEST = divide(line, middle), p.MIDDLE = modulo(line, middle), p.FASTEST = modulo(pixel, fastest);
      v[i] = stored(LOAD(x, p));
    }
#pragma unroll
    for (int i = 0; i < 4; i++) {
      const int k = batch + i * items;
      if (k < TILE) IN_TILE(k, 0) = v[i].x, IN_TILE(k, 1) = v[i].y, IN_TILE(k, 2) = v[i].z, IN_TILE(k, 3) = v[i].w;
    }
  }
  barrier(CLK_LOCAL_MEM_FENCE);

  for (int k = item; k < channels * (int)pitch.value; k += items) {
    const int channel = divide(k, pitch), column = modulo(k, pitch);
    const Value4 v = tile[((channel & 3) * blocks + (channel >> 2)) * pitch.value + column];
    const int pixel = 4 * column - (int)(START(channel) & 3);
    __global Value *run = (__global Value *)out + START(channel);
    if (pixel >= 0 && pixel + 3 < pixels) {
      *(__global Value4 *)(run + pixel) = v;
    } else {
      if (pixel >= 0 && pixel < pixels) run[pixel] = v.x;
      if (pixel + 1 >= 0 && pixel + 1 < pixels) run[pixel + 1] = v.y;
      if (pixel + 2 >= 0 && pixel + 2 < pixels) run[pixel + 2] = v.z;
      if (pixel + 3 < pixels) run[pixel + 3] = v.w;
    }
  }
}
