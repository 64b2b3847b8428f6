#include "clops.h"
#include "product_tile.h"

// A convolution or matrix product with few pixels or few output channels, such as a vector times a matrix.
//
// Its work-items have few operands in common, so each loads its own, with no barrier. It asks for all that a step
// needs before it uses any, which keeps enough loads in flight to fill the memory bus.
#define OWN_TERMS (DEPTH / SLICES)

__kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) void gemv(PRODUCT_ARGUMENTS) {
  __local float4 scratch[SCRATCH_TEXELS];
  const Tile tile = own_tile(product, down, across);

  Pos x_corners[PIXELS], filter_corners[BLOCKS][LANES];
  FOR(i, PIXELS) {
    x_corners[i] = x_corner(product, tile, tile.column + i * COLUMNS);
    x_corners[i].n = X_BATCH(x_corners[i].n);
  }
  FOR(j, BLOCKS) FOR(l, LANES)
    filter_corners[j][l] = filter_corner(product, tile, FILTER_BATCH(tile.matrix), tile.row + j * ROWS, l);
  float4 sums[PIXELS][BLOCKS];
  FOR(i, PIXELS) FOR(j, BLOCKS) sums[i][j] = 0.0f;

#pragma unroll 1
  for (int step = tile.first_term; step < tile.end_term; step += DEPTH) {
    float4 v[OWN_TERMS][PIXELS], filter[OWN_TERMS][BLOCKS][LANES];
    FOR(d, OWN_TERMS) {
      const Term term = term_at(product, tile, step + d * SLICES + tile.slice);
      FOR(i, PIXELS) v[d][i] = load_x(PASS(x), x_corners[i], term);
      FOR(j, BLOCKS) FOR(l, LANES) filter[d][j][l] = load_filter(PASS(weights), filter_corners[j][l], term, l);
    }
    FOR(i, PIXELS) FOR(j, BLOCKS) {
      float4 part = 0.0f;  // Summed apart, since the longest sums come here, and each addition to those rounds.
      FOR(d, OWN_TERMS) FOR(l, LANES) part = mad(lane(v[d][i], l), filter[d][j][l], part);
      sums[i][j] += part;
    }
  }
  STORE_SUMS(sums, scratch)
}
