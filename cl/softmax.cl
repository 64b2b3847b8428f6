#include "clops.h"
#include "reduction.h"

// Softmax along AXIS, which one tile spans whole. With CHANNELS, the lanes are part of the axis. With LOG it gives
// the logarithm.
//
// It makes three passes: for the maximum, for the sum of the powers, and for the results. The first CACHED texels of
// each partial stay on the chip between them, and any more are read again. With IN_REGISTERS the work-group has one
// work-item for each partial, so that cache is private. Otherwise it lies in local memory.

// Sets *k to this work-item's partial for a turn of a loop, and says whether there is one. With IN_REGISTERS there is
// a single turn, so the compiler drops the loop.
static inline bool has_partial(Tiling tiling, int turn, int *k) {
  *k = IN_REGISTERS ? get_local_id(0) : local_index() + turn * group_size();
  return IN_REGISTERS ? turn == 0 : *k < tiling.partials;
}

// The tree stops when DIRECT partials are left on each line of the axis, which saves barriers.
static inline void combine_most(int mode, __local float4 *partials, Tiling tiling) {
  tiling.reduced_bits &= ~((DIRECT - 1) << tiling.shift.AXIS);
  combine_partials(mode, partials, tiling);
}

// The maximum or sum of the whole line that partial k lies on, from the DIRECT that are left.
static inline float4 of_line(int mode, __local const float4 *partials, Tiling tiling, int k) {
  const int first = k & ~tiling.reduced_bits;
  float4 v = partials[first];
#pragma unroll
  for (int j = 1; j < DIRECT; j++) {
    const float4 next = partials[first | j << tiling.shift.AXIS];
    v = mode == MAX ? fmax(v, next) : v + next;
  }
  return CHANNELS ? combine_lanes(mode, v) : v;
}

// A texel of the input, with -infinity in any unused lanes that are part of the axis.
#define TEXEL(p) LOAD_IF(x, p, before(p, end))
#define VALUE(p) (CHANNELS ? fill_unused(TEXEL(p), INFO(x).c - 4 * p.s, -INFINITY) : TEXEL(p))
// These walk p through a partial's texels, which lie `step` apart along AXIS.
#define FOR_CACHED(i, p) _Pragma("unroll") for (int i = 0; i < CACHED; i++, p.AXIS += step)
#define FOR_THE_REST(p) for (; before(p, end); p.AXIS += step)

__kernel void softmax(INPUT(x), OUTPUT(out), Tiling tiling) {
  __local float4 peaks[ITEMS], sums[ITEMS];
#if IN_REGISTERS
  float4 cache[CACHED];
#define CACHE(i, k) cache[i]
#else
  __local float4 cache[CACHED][ITEMS];
#define CACHE(i, k) cache[i][k]
#endif
  const Pos tile = tile_index(tiling), end = tile_end(tiling, tile, INFO(x));
  const int step = tiling.mask.AXIS + 1;

  for (int turn = 0, k; has_partial(tiling, turn, &k); turn++) {
    Pos p = first_texel(tiling, tile, k);
    float4 peak = -INFINITY;
    // fmax will do: a NaN reaches every result through the sum.
    FOR_CACHED(i, p) {
      const float4 v = VALUE(p);
      peak = fmax(peak, CACHE(i, k) = before(p, end) ? v : (float4)(-INFINITY));
    }
    FOR_THE_REST(p) peak = fmax(peak, VALUE(p));
    peaks[k] = peak;
  }
  combine_most(MAX, peaks, tiling);
  for (int turn = 0, k; has_partial(tiling, turn, &k); turn++) {
    Pos p = first_texel(tiling, tile, k);
    const float4 peak = of_line(MAX, peaks, tiling, k);
    float4 sum = 0.0f;
    FOR_CACHED(i, p) {
      const float4 shifted = CACHE(i, k) - peak, power = exp(shifted);
      sum += power;
      CACHE(i, k) = LOG ? shifted : power;
    }
    FOR_THE_REST(p) sum += exp(VALUE(p) - peak);
    sums[k] = sum;
  }
  combine_most(SUM, sums, tiling);
  for (int turn = 0, k; has_partial(tiling, turn, &k); turn++) {
    Pos p = first_texel(tiling, tile, k);
    const float4 sum = of_line(SUM, sums, tiling, k), scale = LOG ? log(sum) : 1.0f / sum;
    FOR_CACHED(i, p) if (before(p, end)) STORE(out, p, LOG ? CACHE(i, k) - scale : CACHE(i, k) * scale);
    FOR_THE_REST(p) {
      const float4 shifted = VALUE(p) - of_line(MAX, peaks, tiling, k);
      STORE(out, p, LOG ? shifted - scale : exp(shifted) * scale);
    }
  }
}
