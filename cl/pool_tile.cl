#include "clops.h"

// Pooling and depthwise convolution through local memory, for a 3x3 window with steps of 1 in fp16. There pool.cl is
// bound by its image loads, and not by memory.
//
// A work-group of ITEMS owns SIDE x SIDE outputs, and loads each input texel once. A work-item computes a patch of
// them. The results go through local memory too, so that neighbouring work-items store neighbouring texels.
#define KH 3
#define KW 3
#define PATCH_ROWS 4
#define PATCH_COLUMNS 2
#define HALO (SIDE + 2)  // The side of the input tile: the outputs' and a border.
#define LOADS ((HALO * HALO + ITEMS - 1) / ITEMS)  // For each work-item.
#define UNROLL _Pragma("unroll")
#define FOR(i, count) UNROLL for (int i = 0; i < (count); i++)

#include "pool.h"

// The column and row in the tile of load k. Each four consecutive loads cover 2x2 texels, as a GPU's cache does.
static inline int2 place_of(uint k) {
  return (int2)((k % (2 * HALO) >> 2) * 2 + (k & 1), k / (2 * HALO) * 2 + (k >> 1 & 1));
}

__kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1)))
void pool_tile(POOL_TENSORS, Divisor tiles_down, POOL_SCALARS) {
  __local ushort4 inputs[HALO][HALO], outputs[SIDE][SIDE + 4];
  const uint item = get_local_id(0), z = get_group_id(2);
  const Pos p = position(divide(z, tiles_down), get_group_id(1), modulo(z, tiles_down) * SIDE, get_group_id(0) * SIDE);

  // Load the tile. All loads are issued before the first is used, so that they overlap.
  float4 loaded[LOADS];
  FOR(i, LOADS) {
    const int2 at = place_of(item + i * ITEMS);
    const Pos q = position(p.n, p.s, at.y < HALO ? p.h - down.pad + at.y : -1, p.w - across.pad + at.x);
    loaded[i] = TAP(q);
  }
  FOR(i, LOADS) {
    const int2 at = place_of(item + i * ITEMS);
    if (at.y < HALO) inputs[at.y][at.x] = to_half(loaded[i]);
  }
#if MODE == DEPTHWISE
  float4 filter[KH][KW];
  FOR(ky, KH) FOR(kx, KW) filter[ky][kx] = LOAD(weights, position(0, p.s, ky, kx));
#endif
  barrier(CLK_LOCAL_MEM_FENCE);

  // Compute this work-item's patch. Each input row k is read once, for all the output rows r whose windows hold it.
  const int left = item % (SIDE / PATCH_COLUMNS) * PATCH_COLUMNS, top = item / (SIDE / PATCH_COLUMNS) * PATCH_ROWS;
  float4 result[PATCH_ROWS][PATCH_COLUMNS];
  FOR(k, PATCH_ROWS + KH - 1) {
    float4 v[PATCH_COLUMNS + KW - 1];
    FOR(c, PATCH_COLUMNS + KW - 1) v[c] = from_half(inputs[top + k][left + c]);
    FOR(c, PATCH_COLUMNS) FOR(r, PATCH_ROWS) if (inside(k - r, KH)) {
#if MODE == DEPTHWISE
      FOR(kx, KW) result[r][c] = mad(v[c + kx], filter[k - r][kx], k == r && !kx ? NEUTRAL : result[r][c]);
#else
      const float4 row = pooled(pooled(v[c], v[c + 1]), v[c + 2]);
      result[r][c] = k == r ? row : pooled(result[r][c], row);
#endif
    }
  }
  const float4 bias_value = BIAS_OF(p.s);
  FOR(r, PATCH_ROWS) FOR(c, PATCH_COLUMNS) {
    const Pos q = position(p.n, p.s, p.h + top + r, p.w + left + c);
    outputs[top + r][left + c] = to_half(FINISH(result[r][c], q, bias_value));
  }
  barrier(CLK_LOCAL_MEM_FENCE);

  // Store the tile, in strips eight texels wide.
  FOR(i, SIDE * SIDE / ITEMS) {
    const int r = item / 8 + i / (SIDE / 8) * (ITEMS / 8), c = item % 8 + i % (SIDE / 8) * 8;
    const Pos q = position(p.n, p.s, p.h + r, p.w + c);
    if (q.w < INFO(out).w && q.h < INFO(out).h) STORE_RESULT(q, from_half(outputs[r][c]));
  }
}
