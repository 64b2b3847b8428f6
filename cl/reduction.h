// Tree reduction in local memory, for reduce.cl and lines.h.
//
// Each work-group reduces one tile of the tensor, through up to ITEMS partial results. Those are laid over the
// tile as a box with a power of two along each axis, and each one first gathers every texel that lies a whole number
// of boxes away. Partials that differ only along reduced axes are then combined in a tree.
// A work-group may have any size: its work-items share the partials among them.

#define SUM 0
#define MAX 1
#define MIN 2

// How a tensor is cut into tiles. It mirrors `tiling_struct` in clgpu_ops/ops/tree_reduction.py.
typedef struct {
  Pos shift, mask;  // Partial k lies at (k >> shift) & mask in the box.
  Pos size;         // A tile's size in texels. Along a reduced axis it may hold several boxes.
  Divisor tiles_w, tiles_h, tiles_s;
  int reduced_bits;  // The bits of k that count along reduced axes.
  int partials;
} Tiling;

// Loops over the partials that fall to this work-item.
#define FOR_PARTIALS(k) for (int k = local_index(); k < tiling.partials; k += group_size())

// This work-group's tile, counted in tiles.
static inline Pos tile_index(Tiling tiling) {
  const int i = get_group_id(0), row = divide(i, tiling.tiles_w), plane = divide(row, tiling.tiles_h);
  return position(divide(plane, tiling.tiles_s), modulo(plane, tiling.tiles_s),
                  modulo(row, tiling.tiles_h), modulo(i, tiling.tiles_w));
}

// The first texel that partial k gathers.
static inline Pos first_texel(Tiling tiling, Pos tile, int k) {
#define START(a) tile.a * tiling.size.a + (k >> tiling.shift.a & tiling.mask.a)
  return position(START(n), START(s), START(h), START(w));
}

// One past the tile's last texel along each axis, within the tensor.
static inline Pos tile_end(Tiling tiling, Pos tile, Tensor t) {
#define END(a, extent) min((tile.a + 1u) * tiling.size.a, (uint)(extent))
  return position(END(n, t.n), END(s, (t.c + 3u) / 4), END(h, t.h), END(w, t.w));
}

static inline bool before(Pos p, Pos end) { return (p.n < end.n) & (p.s < end.s) & (p.h < end.h) & (p.w < end.w); }

// The value that leaves a result unchanged.
static inline float neutral(int mode) { return mode == SUM ? 0.0f : mode == MAX ? -INFINITY : INFINITY; }

static inline float4 combine(int mode, float4 a, float4 b) {
  return mode == SUM ? a + b : mode == MAX ? maximum(a, b) : minimum(a, b);
}

// The origin: a value that a normalization subtracts from all its inputs before it sums them, so that a constant has
// an exact mean, and a large mean costs no digits. Of two sample inputs it is the one nearer to zero, or zero if their
// signs differ, since an outlier would cost digits instead.
static inline float4 origin_between(float4 a, float4 b) { return fmin(fmax(fmin(a, b), 0.0f), fmax(a, b)); }

// Reduces a texel's four lanes, and gives the result in each.
static inline float4 combine_lanes(int mode, float4 v) {
  v = combine(mode, v, v.zwxy);
  return combine(mode, v, v.yxwz);
}

// v with `other` in the lanes from `used` on.
static inline float4 fill_unused(float4 v, int used, float other) {
  return (float4)(v.x, used > 1 ? v.y : other, used > 2 ? v.z : other, used > 3 ? v.w : other);
}

// Loops over the levels of the tree. At each, a partial k that has none of the bits `done` takes in partial k | bit.
// That leaves each result in the partial whose reduced bits are zero.
#define FOR_LEVELS(tiling, bit, done)             \
  for (int left = tiling.reduced_bits, bit, done; \
       bit = left & -left, done = tiling.reduced_bits & (2 * bit - 1), left; left -= bit)

static inline void combine_partials(int mode, __local float4 *partials, Tiling tiling) {
  barrier(CLK_LOCAL_MEM_FENCE);
  FOR_LEVELS(tiling, bit, done) {
    FOR_PARTIALS(k) if (!(k & done)) partials[k] = combine(mode, partials[k], partials[k | bit]);
    barrier(CLK_LOCAL_MEM_FENCE);
  }
}
