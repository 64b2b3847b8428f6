#include "clops.h"

// Unpacks a tensor into a plain NHWC buffer, through a tile in local memory. It writes aligned vectors even where the
// channels are no multiple of 4, and long rows even where a pixel's blocks are far apart in the input.
//
// A line is one n and h, and its columns are its texels in the output's order. A work-group of any size moves LINES
// lines by `advance` columns, which is at most COLUMNS.
#define ROW_LENGTH (4 * COLUMNS)
#define TEAM (COLUMNS / LINES)
#include "tile.h"

// The number of elements before a column in its line.
static inline uint elements_before(int column, int channels, Divisor blocks) {
  return 4u * column - (-channels & 3) * divide(column, blocks);
}

__kernel void channels_last(INPUT(x), OUTPUT(out), int advance, Divisor blocks, Divisor height) {
  __local uint4 vectors[LINES * PITCH / VECTOR];
  __local Value *tile = (__local Value *)vectors;
  const Tensor t = INFO(x);
  const uint first_line = get_group_id(1) * LINES, lines = t.n * t.h;
  const uint first_column = get_group_id(0) * advance, end_column = min(first_column + advance, t.w * blocks.value);
  const uint skipped = elements_before(first_column, t.c, blocks);
// Where one of the tile's lines starts in the output, and in the tile.
#define START(row) ((first_line + (row)) * t.w * t.c + skipped)
#define ROW(row) (tile + (row) * PITCH + START(row) % VECTOR)

  FOR_ITEMS(item, COLUMNS) {
    const uint column = first_column + item;
    if (column >= end_column) continue;
    const int block = modulo(column, blocks), at = elements_before(column, t.c, blocks) - skipped;
    const int used = t.c - 4 * block;
    Value4 v[LINES];
#pragma unroll
    for (int row = 0; row < LINES; row++) {
      const int line = min(first_line + row, lines - 1);
      v[row] = stored(LOAD(x, position(divide(line, height), block, modulo(line, height), divide(column, blocks))));
    }
#pragma unroll
    for (int row = 0; row < LINES; row++) {
      SCATTER(ROW(row), at, 1, used, v[row]);
    }
  }
  barrier(CLK_LOCAL_MEM_FENCE);

  const uint length = elements_before(end_column, t.c, blocks) - skipped;
  FOR_ITEMS(item, COLUMNS) {
    const uint row = item / TEAM;
    if (first_line + row < lines) write_row(out, START(row), START(row) + length, ROW(row), item % TEAM);
  }
}
