#include "clops.h"
#include "product.h"

// Convolution with one group, and matrix products, as an implicit GEMM tiled in local memory and registers.
//
// A work-group of COLUMNS x ROWS items owns COLUMNS * PIXELS output pixels by ROWS * BLOCKS channel blocks. The sum
// runs over (tap, input block), DEPTH of those at a time, and the next slice is fetched while this one is multiplied.
#define DEPTH 4
#define ITEMS (COLUMNS * ROWS)
#define TILE_PIXELS (COLUMNS * PIXELS)
#define TILE_BLOCKS (ROWS * BLOCKS)
#define X_LOADS (TILE_PIXELS * DEPTH / ITEMS)
#define FILTER_LOADS (TILE_BLOCKS * DEPTH * 4 / ITEMS)
#define UNROLL _Pragma("unroll")

static inline Pos pixel_at(int pixel, Divisor width, Divisor height) {
  const int line = divide(pixel, width);
  return position(divide(line, height) + get_group_id(2), 0, modulo(line, height), modulo(pixel, width));
}

__kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1)))
void gemm(PRODUCT_ARGUMENTS, int pixels, Divisor width, Divisor height, Divisor in_blocks, Divisor taps_across) {
  __local float4 inputs[DEPTH][TILE_PIXELS + 2], filters[DEPTH * 4][TILE_BLOCKS + 1];
  const Tensor t = INFO(x);
  const int item = get_local_id(0), column = item % COLUMNS, row = item / COLUMNS;
  const int first_block = get_group_id(0) * TILE_BLOCKS, first_pixel = get_group_id(1) * TILE_PIXELS;
  const int out_blocks = (INFO(out).c + 3) / 4, depth = down.size * across.size * in_blocks.value;

  Pos corner[X_LOADS];
  UNROLL for (int i = 0; i < X_LOADS; i++) {
    const Pos p = pixel_at(min(first_pixel + (item + i * ITEMS) / DEPTH, pixels - 1), width, height);
    corner[i] = position(BATCH(p.n), 0, p.h * down.stride - down.pad, p.w * across.stride - across.pad);
  }
  float4 sum[PIXELS][BLOCKS], next_input[X_LOADS], next_filter[FILTER_LOADS];
  UNROLL for (int i = 0; i < PIXELS * BLOCKS; i++) sum[i / BLOCKS][i % BLOCKS] = 0.0f;

  for (int slice = -DEPTH; slice < depth; slice += DEPTH) {
    // An item fetches for one (tap, input block), both of the input and, for one lane, of the filter.
    const int k = slice + DEPTH + item % DEPTH, tap = POINTWISE ? 0 : divide(k, in_blocks);
    const int s = k - tap * in_blocks.value, channel = 4 * s + item / DEPTH % 4;
    const int ky = POINTWISE ? 0 : divide(tap, taps_across), kx = tap - ky * taps_across.value;
    UNROLL for (int i = 0; i < X_LOADS; i++) {
      const Pos p = position(corner[i].n, s, corner[i].h + ky * down.dilation, corner[i].w + kx * across.dilation);
      next_input[i] = k < depth && inside(p.h, t.h) && inside(p.w, t.w) ? LOAD(x, p) : (float4)(0.0f);
    }
    UNROLL for (int i = 0; i < FILTER_LOADS; i++) {
      const int block = min(first_block + (item + i * ITEMS) / (4 * DEPTH), out_blocks - 1);
      next_filter[i] = k < depth && channel < t.c ? FILTER(get_group_id(2), channel, block, ky, kx) : (float4)(0.0f);
    }

    if (slice >= 0) {
      UNROLL for (int d = 0; d < DEPTH; d++) {
        float4 f[4][BLOCKS];
        UNROLL for (int i = 0; i < 4 * BLOCKS; i++) f[i % 4][i / 4] = filters[i % 4 * DEPTH + d][row + i / 4 * ROWS];
        UNROLL for (int i = 0; i < PIXELS; i++) {
          const float4 v = inputs[d][column + i * COLUMNS];
          UNROLL for (int j = 0; j < BLOCKS; j++)
            sum[i][j] = mad(v.w, f[3][j], mad(v.z, f[2][j], mad(v.y, f[1][j], mad(v.x, f[0][j], sum[i][j]))));
        }
      }
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    UNROLL for (int i = 0; i < X_LOADS; i++) inputs[item % DEPTH][(item + i * ITEMS) / DEPTH] = next_input[i];
    UNROLL for (int i = 0; i < FILTER_LOADS; i++)
      filters[item % (4 * DEPTH)][(item + i * ITEMS) / (4 * DEPTH)] = next_filter[i];
    barrier(CLK_LOCAL_MEM_FENCE);
  }

  UNROLL for (int i = 0; i < PIXELS; i++) {
    const int pixel = first_pixel + column + i * COLUMNS;
    Pos p = pixel_at(pixel, width, height);
    UNROLL for (int j = 0; j < BLOCKS; j++) {
      p.s = first_block + row + j * ROWS;
      if (pixel < pixels && p.s < out_blocks) STORE_RESULT(p, FINISH(sum[i][j], p.s));
    }
  }
}
