#include "clops.h"

// Transposes a tensor into channel planes, such as NCHW, through a tile in local memory.
//
// The output is a plain buffer of shape (batches, C, plane), where batches and plane share the axes n, h and w in any
// order. SLOWEST, MIDDLE and FASTEST name those axes, and the plane has the last PLANE_AXES of them.
// A work-group of any size moves one tile: neighbouring pixels of a plane, in each of BLOCKS channel blocks. A
// work-item loads DEPTH of its texels, PIXEL_STEP apart. BLOCKS_FIRST says that a pixel's blocks are neighbours in the
// input.
#define ROW_LENGTH (DEPTH * PIXEL_STEP)
#define TEAM (PIXEL_STEP >= 16 ? PIXEL_STEP / 4 : 16 / VECTOR)
#include "tile.h"

// The input texel that holds a pixel of one of the output's planes.
static inline Pos texel_at(int batch, int block, int pixel, Divisor fastest, Divisor middle) {
  const int line = PLANE_AXES == 1 ? batch : divide(pixel, fastest);
  Pos p;
  p.s = block;
  p.SLOWEST = PLANE_AXES == 2 ? batch : divide(line, middle);
  p.MIDDLE = PLANE_AXES == 2 ? line : modulo(line, middle);
  p.FASTEST = PLANE_AXES == 1 ? pixel : modulo(pixel, fastest);
  return p;
}

// Where a channel's row starts in the tile, if it goes to out[start]. A gap after each block spreads them over the
// memory banks.
static inline int row_in_tile(int channel, uint start) {
  return channel * PITCH + channel / 4 * VECTOR + start % VECTOR;
}

// A tile starts every `advance` pixels. With an `overlap` of one sector it reads that far into the next tile, and each
// channel's row is cut between sectors, so that no sector is written in two parts.
__kernel void planes(INPUT(x), OUTPUT(out), int plane, int advance, int overlap, Divisor fastest, Divisor middle) {
  __local uint4 vectors[BLOCKS * (4 * PITCH / VECTOR + 1)];
  __local Value *tile = (__local Value *)vectors;
  // Read both ids before choosing: PoCL 7.1 cannot link get_group_id with an index that is not constant.
  const int group_x = get_group_id(0), group_y = get_group_id(1), batch = get_group_id(2);
  const int first_block = (BLOCKS_FIRST ? group_x : group_y) * BLOCKS, channels = INFO(x).c - 4 * first_block;
  const uint first_pixel = (BLOCKS_FIRST ? group_y : group_x) * advance;
  const uint last_pixel = min(first_pixel + advance + overlap, (uint)plane) - 1;
  const uint origin = (uint)(batch * INFO(x).c + 4 * first_block) * plane + first_pixel;

  FOR_ITEMS(item, BLOCKS * PIXEL_STEP) {
    const int block = BLOCKS_FIRST ? item % BLOCKS : item / PIXEL_STEP;
    const int pixel = BLOCKS_FIRST ? item / BLOCKS : item % PIXEL_STEP;
    if (4 * block >= channels) continue;
    Value4 v[DEPTH];
#pragma unroll
    for (int i = 0; i < DEPTH; i++) {
      const int at = min(first_pixel + pixel + i * PIXEL_STEP, last_pixel);
      v[i] = stored(LOAD(x, texel_at(batch, first_block + block, at, fastest, middle)));
    }
#define ROW(lane) (tile + row_in_tile(4 * block + lane, origin + (uint)(4 * block + lane) * plane))
#pragma unroll
    for (int i = 0; i < DEPTH; i++) {
      const int at = pixel + i * PIXEL_STEP;
      ROW(0)[at] = v[i].x, ROW(1)[at] = v[i].y, ROW(2)[at] = v[i].z, ROW(3)[at] = v[i].w;
    }
  }
  barrier(CLK_LOCAL_MEM_FENCE);

  FOR_ITEMS(item, 4 * BLOCKS * TEAM) {
    const int channel = item / TEAM;
    if (channel >= channels) continue;
    const uint start = origin + (uint)channel * plane, plane_end = start - first_pixel + plane;
    const uint delay = overlap ? -start % SECTOR : 0;
    const uint begin = first_pixel ? min(start + delay, plane_end) : start;
    const uint end = min(start + advance + delay, plane_end);
    write_row(out, begin, end, tile + row_in_tile(channel, start) + (begin - start), item % TEAM);
  }
}
