// How gemm.cl and gemv.cl share a convolution or matrix product among work-groups, as an implicit GEMM.
//
// A work-group owns a tile of TILE_PIXELS output pixels by TILE_BLOCKS channel blocks. Its work-items are
// COLUMNS x ROWS x SLICES, and each keeps PIXELS x BLOCKS sums in registers. The sum runs over terms, DEPTH at a step.
// A term is one block of input channels at one tap. Each slice takes every SLICES-th term, so that even a few outputs
// give work to many work-items, and the slices' sums are added at the end.
//
// The grid's x counts tiles of channels, its y tiles of pixels, and its z the splits of each of the `parts`: the
// groups of a convolution, or the matrices of a batch.
//
// Three macros save work in common cases. POINTWISE: the window is one tap, with no padding. LANES: how many lanes of
// a block are input channels, as 3 for a picture. ONE_OUTPUT: there is one output channel.
#include "product.h"

#define ITEMS (COLUMNS * ROWS * SLICES)
#define TILE_PIXELS (COLUMNS * PIXELS)
#define TILE_BLOCKS (ROWS * BLOCKS)
#define FOR(i, count) _Pragma("unroll") for (int i = 0; i < (count); i++)

// ---- Geometry

// The window along one axis, as a tile sees it. Pixel i is the output i * phases + phase. Its tap k multiplies the
// input at i * stride + origin + k * dilation by the filter at first_tap + k * phases.
//
// A transposed convolution with stride s falls apart into s plain ones, its phases: each makes every s-th output
// from every s-th tap. So nothing is multiplied by the zeros between the inputs. The grid's x counts those too.
typedef struct { int phase, phases, taps, first_tap, origin, stride, dilation; } Axis;

static inline Axis axis_of(Window window, int phase) {
#if TRANSPOSED
  const int first_tap = (phase + window.pad) % window.stride, origin = (phase + window.pad) / window.stride;
  const int taps = (window.size - first_tap + window.stride - 1) / window.stride;
  const Axis axis = {phase, window.stride, taps, first_tap, origin, 1, -window.dilation};
#else
  const Axis axis = {0, 1, window.size, 0, -window.pad, window.stride, window.dilation};
#endif
  return axis;
}

// This work-group's share of the product, and this work-item's place in the work-group.
typedef struct {
  int column, row, slice;
  int first_pixel, first_block;
  int matrix, group, split;
  int in_blocks, out_blocks;  // Of one group.
  Axis down, across;
  int first_term, end_term;
} Tile;

static inline Tile own_tile(Product product, Window down, Window across) {
  const uint item = get_local_id(0);
  const int phases = TRANSPOSED ? product.phases : 1;
  const int part = modulo(get_group_id(2), product.parts), phase = (int)get_group_id(0) % phases;
  Tile tile;
  tile.column = item % COLUMNS, tile.row = item / COLUMNS % ROWS, tile.slice = item / (COLUMNS * ROWS);
  tile.first_pixel = get_group_id(1) * TILE_PIXELS, tile.first_block = (int)get_group_id(0) / phases * TILE_BLOCKS;
  tile.matrix = BATCHED ? part : 0, tile.group = BATCHED ? 0 : part;
  tile.split = divide(get_group_id(2), product.parts);
  tile.in_blocks = (product.ins + 3) / 4, tile.out_blocks = (product.outs + 3) / 4;
  tile.down = axis_of(down, phase / product.phases_across);
  tile.across = axis_of(across, phase % product.phases_across);
  const int taps = POINTWISE ? 1 : tile.down.taps * tile.across.taps, split_blocks = product.split_ins / 4;
  tile.first_term = tile.split * split_blocks * taps;
  tile.end_term = min((tile.split + 1) * split_blocks, tile.in_blocks) * taps;
  return tile;
}

// The pixel with number i. They are counted down strips of 2^strip_bits lines, since a GPU stores an image in tiles,
// and a single line of those moves at half speed.
static inline Pos pixel_at(Product product, int i) {
  const int column = i >> product.strip_bits, in_strip = i - (column << product.strip_bits);
  const int line = (divide(column, product.width) << product.strip_bits) + in_strip;
  return position(divide(line, product.height), 0, modulo(line, product.height), modulo(column, product.width));
}

// ---- Loads. A texel's position is a corner, which stays the same, plus a step, which depends only on the term.

// The corner in x of the tile's pixel i, but for X_BATCH. Past the last pixel it is that one's.
static inline Pos x_corner(Product product, Tile tile, int i) {
  const Pos p = pixel_at(product, min(tile.first_pixel + i, product.pixels - 1));
  return position(p.n + tile.matrix, tile.group * tile.in_blocks, p.h * tile.down.stride + tile.down.origin,
                  p.w * tile.across.stride + tile.across.origin);
}

// The corner in the filter of the tile's block j, for the input channel in lane l.
static inline Pos filter_corner(Product product, Tile tile, int batch, int j, int l) {
  const int block = min(tile.first_block + j, tile.out_blocks - 1);
  if (!TRANSPOSED) return filter_position(batch, l, tile.group * tile.out_blocks + block, 0, 0);
  return filter_position(batch, tile.group * product.ins + l, block, tile.down.first_tap, tile.across.first_tap);
}

typedef struct {
  bool exists;
  int channels;  // The input channels from its first lane on.
  Pos x_step, filter_step;
} Term;

static inline Term term_at(Product product, Tile tile, int i) {
  // The phases of a transposed window differ in their number of taps, and some may have none.
  const int taps = tile.down.taps * tile.across.taps;
  const int s = POINTWISE ? i : TRANSPOSED ? i / max(taps, 1) : divide(i, product.taps), tap = i - s * taps;
  const int ky = POINTWISE ? 0 : TRANSPOSED ? tap / max(tile.across.taps, 1) : divide(tap, product.taps_across);
  const int kx = POINTWISE ? 0 : tap - ky * tile.across.taps;
  const Term term = {i < tile.end_term, product.ins - 4 * s,
                     position(0, s, ky * tile.down.dilation, kx * tile.across.dilation),
                     filter_position(0, 4 * s, 0, ky * tile.down.phases, kx * tile.across.phases)};
  return term;
}

// As LOAD_IF at corner + step. Their offsets are worked out apart, so that the compiler can reuse each.
#define LOAD_NEAR(t, corner, step, present) JOIN(LOAD_NEAR_, t##_STORAGE)(t, corner, step, present)
#define BOTH_OFFSETS(corner, step, strides) (offset(corner, strides) + offset(step, strides))
#define LOAD_NEAR_image(t, corner, step, present)                                              \
  read_imagef(t, BORDERED, (int2)((present) ? BOTH_OFFSETS(corner, step, INFO(t).across) : -1, \
                                  BOTH_OFFSETS(corner, step, INFO(t).down)))
#define LOAD_NEAR_buffer(t, corner, step, present) \
  ((present) ? read_texel(t, t##_HALF, BOTH_OFFSETS(corner, step, INFO(t).across)) : (float4)(0.0f))
#define LOAD_NEAR_plain(t, corner, step, present) \
  LOAD_IF(t, position(corner.n + step.n, corner.s + step.s, corner.h + step.h, corner.w + step.w), present)

// A term's input texel for one pixel, and its filter texel for one block and lane l. Each is zero where there is none.
static inline float4 load_x(PASSED(x), Pos corner, Term term) {
  const Pos step = term.x_step;
  const bool is_inside = POINTWISE || (inside(corner.h + step.h, INFO(x).h) & inside(corner.w + step.w, INFO(x).w));
  return LOAD_NEAR(x, corner, step, term.exists & is_inside);
}

static inline float4 load_filter(PASSED(weights), Pos corner, Term term, int l) {
  const float4 v = LOAD_NEAR(weights, corner, term.filter_step, term.exists & (l < term.channels));
  return ONE_OUTPUT ? v.xxxx : v;  // With equal lanes, the compiler does the work of just one.
}

// ---- Results

// Stores the sum for the tile's pixel i and block j, if the result has those.
#define STORE_SUM(i, j, sum)                                                                               \
  {                                                                                                        \
    const int pixel = tile.first_pixel + (i), block = tile.first_block + (j);                              \
    const Pos q = pixel_at(product, pixel);                                                                \
    const Pos p = position(tile.split * product.images.value + tile.matrix + q.n,                          \
                           tile.group * tile.out_blocks + block, q.h * tile.down.phases + tile.down.phase, \
                           q.w * tile.across.phases + tile.across.phase);                                  \
    const bool is_inside = !TRANSPOSED || (p.h < INFO(out).h && p.w < INFO(out).w);                        \
    if (pixel < product.pixels && block < tile.out_blocks && is_inside) STORE_RESULT(p, FINISH(sum, p.s)); \
  }

// STORE_SUMS stores the work-items' `sums`. It needs SCRATCH_TEXELS of local memory that nothing else is using.
#if SLICES == 1
#define SCRATCH_TEXELS 1
#define STORE_SUMS(sums, scratch) \
  FOR(i, PIXELS) FOR(j, BLOCKS) STORE_SUM(tile.column + i * COLUMNS, tile.row + j * ROWS, sums[i][j])
#else
// The slices are added for one of each work-item's blocks at a time. For that, a slice has SLICE_TEXELS sums.
#define SLICE_TEXELS (ROWS * TILE_PIXELS)
#define SCRATCH_TEXELS (SLICES * SLICE_TEXELS)
#define LAST_SLICES (SLICES > 16 ? 8 : SLICES)

// Puts the work-items' sums for their block j into local memory. Many slices are added there, down to LAST_SLICES.
static inline void share_sums(Tile tile, float4 sums[PIXELS][BLOCKS], int j, __local float4 *scratch) {
  if (j) barrier(CLK_LOCAL_MEM_FENCE);
  FOR(i, PIXELS) scratch[(tile.slice * ROWS + tile.row) * TILE_PIXELS + tile.column + i * COLUMNS] = sums[i][j];
  barrier(CLK_LOCAL_MEM_FENCE);
  if (LAST_SLICES == SLICES) return;
  for (int k = get_local_id(0); k < LAST_SLICES * SLICE_TEXELS; k += ITEMS) {
    float4 total = 0.0f;
    FOR(more, SLICES / LAST_SLICES) total += scratch[k + more * LAST_SLICES * SLICE_TEXELS];
    scratch[k] = total;
  }
  barrier(CLK_LOCAL_MEM_FENCE);
}

#define STORE_SUMS(sums, scratch)                                         \
  FOR(j, BLOCKS) {                                                        \
    share_sums(tile, sums, j, scratch);                                   \
    for (int k = get_local_id(0); k < SLICE_TEXELS; k += ITEMS) {         \
      float4 total = 0.0f;                                                \
      FOR(slice, LAST_SLICES) total += scratch[k + slice * SLICE_TEXELS]; \
      STORE_SUM(k % TILE_PIXELS, k / TILE_PIXELS + j * ROWS, total)       \
    }                                                                     \
  }
#endif
