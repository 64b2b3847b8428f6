#include "clops.h"
#include "product_tile.h"

// A convolution or matrix product whose operands pass through local memory, so that a work-group loads each just once.
//
// For each of a step's DEPTH terms, local memory has the tile's input texels, and then four filter texels for each of
// its blocks. LOADERS work-items fetch those, while the step before is being multiplied.
#define TERM_TEXELS (TILE_PIXELS + 4 * TILE_BLOCKS)
#define LOADERS (ITEMS / DEPTH)
#define SHARE_OF(count) (((count) + LOADERS - 1) / LOADERS)
// Loops over this work-item's loads i, which are the numbers k among `count`.
#define FOR_LOADS(i, k, count)                                                          \
  _Pragma("unroll") for (int i = 0, k = loader; i < SHARE_OF(count); i++, k += LOADERS) \
    if ((count) % LOADERS == 0 || k < (count))
#define FETCH(step)                                                                                               \
  {                                                                                                               \
    const Term term = term_at(product, tile, (step) + own_term);                                                  \
    FOR_LOADS(i, k, TILE_PIXELS) next_x[i] = load_x(PASS(x), x_corners[i], term);                                 \
    FOR_LOADS(i, k, 4 * TILE_BLOCKS) next_filter[i] = load_filter(PASS(weights), filter_corners[i], term, k % 4); \
  }

__kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) void gemm(PRODUCT_ARGUMENTS) {
  __local float4 shared[DEPTH * TERM_TEXELS > SCRATCH_TEXELS ? DEPTH * TERM_TEXELS : SCRATCH_TEXELS];
  const Tile tile = own_tile(product, down, across);
  const uint item = get_local_id(0);
  const int loader = item % LOADERS, own_term = item / LOADERS;

  Pos x_corners[SHARE_OF(TILE_PIXELS)], filter_corners[SHARE_OF(4 * TILE_BLOCKS)];
  FOR(i, SHARE_OF(TILE_PIXELS)) {
    x_corners[i] = x_corner(product, tile, loader + i * LOADERS);
    x_corners[i].n = X_BATCH(x_corners[i].n);
  }
  FOR(i, SHARE_OF(4 * TILE_BLOCKS)) {
    const int k = loader + i * LOADERS;
    filter_corners[i] = filter_corner(product, tile, FILTER_BATCH(tile.matrix), k / 4, k % 4);
  }
  float4 sums[PIXELS][BLOCKS], next_x[SHARE_OF(TILE_PIXELS)], next_filter[SHARE_OF(4 * TILE_BLOCKS)];
  FOR(i, PIXELS) FOR(j, BLOCKS) sums[i][j] = 0.0f;

  FETCH(tile.first_term)
  for (int step = tile.first_term; step < tile.end_term; step += DEPTH) {
    FOR_LOADS(i, k, TILE_PIXELS) shared[own_term * TERM_TEXELS + k] = next_x[i];
    FOR_LOADS(i, k, 4 * TILE_BLOCKS) shared[own_term * TERM_TEXELS + TILE_PIXELS + k] = next_filter[i];
    barrier(CLK_LOCAL_MEM_FENCE);
    FETCH(step + DEPTH)  // After the last step too, where it finds no terms: a branch would cost more.
#pragma unroll 2  // Unrolled further, it takes so many registers that fewer work-groups run at once.
    for (int d = 0; d < DEPTH / SLICES; d++) {
      __local const float4 *texels = shared + (d * SLICES + tile.slice) * TERM_TEXELS;
      float4 filter[BLOCKS][LANES];
      FOR(j, BLOCKS) FOR(l, LANES) filter[j][l] = texels[TILE_PIXELS + 4 * (tile.row + j * ROWS) + l];
      FOR(i, PIXELS) {
        const float4 v = texels[tile.column + i * COLUMNS];
        FOR(l, LANES) FOR(j, BLOCKS) sums[i][j] = mad(lane(v, l), filter[j][l], sums[i][j]);
      }
    }
    barrier(CLK_LOCAL_MEM_FENCE);
  }
  STORE_SUMS(sums, shared)
}
