#include "clops.h"
#include "reduction.h"

// Softmax along AXIS, which one tile spans whole. With CHANNELS, the lanes are part of the axis.
//
// It makes three passes: for the maximum, for the sum of the powers, and for the results. The first CACHED texels of
// each partial stay on the chip between them, and any more are read again. With IN_REGISTERS the work-group has one
// work-item for each partial, so that cache is private. Otherwise it lies in local memory.
#if IN_REGISTERS
typedef float4 *Cache;
#define CACHE(i) cache[i]
#else
typedef __local float4 *Cache;
#define CACHE(i) cache[(i) * ITEMS]
#endif

// In each pass, p is a partial's first texel, and its others follow `step` apart along AXIS.
#define FOR_CACHED(i) _Pragma("unroll") for (int i = 0; i < CACHED; i++, p.AXIS += step)
#define FOR_THE_REST for (; before(p, end); p.AXIS += step)

static inline float4 read_input(INPUT(x), Pos p, Pos end) {
  const float4 v = LOAD_IF(x, p, before(p, end));
  return CHANNELS ? fill_unused(v, INFO(x).c - 4 * p.s, -INFINITY) : v;
}

// fmax will do: a NaN reaches every result through the sum.
static inline float4 find_peak(INPUT(x), Pos p, Pos end, int step, Cache cache) {
  float4 peak = -INFINITY;
  FOR_CACHED(i) {
    const float4 v = read_input(PASS(x), p, end);
    peak = fmax(peak, CACHE(i) = before(p, end) ? v : (float4)(-INFINITY));
  }
  FOR_THE_REST peak = fmax(peak, read_input(PASS(x), p, end));
  return peak;
}

static inline float4 sum_powers(INPUT(x), Pos p, Pos end, int step, Cache cache, float4 peak) {
  float4 sum = 0.0f;
  FOR_CACHED(i) sum += CACHE(i) = exp(CACHE(i) - peak);
  FOR_THE_REST sum += exp(read_input(PASS(x), p, end) - peak);
  return sum;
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

static inline void write_results(INPUT(x), OUTPUT(out), Pos p, Pos end, int step, Cache cache,
                                 __local const float4 *peaks, __local const float4 *sums, Tiling tiling, int k) {
  const float4 scale = 1.0f / of_line(SUM, sums, tiling, k);
  FOR_CACHED(i) if (before(p, end)) STORE(out, p, CACHE(i) * scale);
  FOR_THE_REST STORE(out, p, exp(read_input(PASS(x), p, end) - of_line(MAX, peaks, tiling, k)) * scale);
}

__kernel void softmax(INPUT(x), OUTPUT(out), Tiling tiling) {
  __local float4 peaks[ITEMS], sums[ITEMS];
  const Pos tile = tile_index(tiling), end = tile_end(tiling, tile, INFO(x));
  const int step = tiling.mask.AXIS + 1;
#if IN_REGISTERS
  float4 cache[CACHED];
  const int k = get_local_id(0);
  const Pos p = first_texel(tiling, tile, k);
  peaks[k] = find_peak(PASS(x), p, end, step, cache);
  combine_most(MAX, peaks, tiling);
  sums[k] = sum_powers(PASS(x), p, end, step, cache, of_line(MAX, peaks, tiling, k));
  combine_most(SUM, sums, tiling);
  write_results(PASS(x), PASS(out), p, end, step, cache, peaks, sums, tiling, k);
#else
  __local float4 cache[CACHED * ITEMS];
  FOR_PARTIALS(k) peaks[k] = find_peak(PASS(x), first_texel(tiling, tile, k), end, step, cache + k);
  combine_most(MAX, peaks, tiling);
  FOR_PARTIALS(k) {
    sums[k] = sum_powers(PASS(x), first_texel(tiling, tile, k), end, step, cache + k, of_line(MAX, peaks, tiling, k));
  }
  combine_most(SUM, sums, tiling);
  FOR_PARTIALS(k) {
    write_results(PASS(x), PASS(out), first_texel(tiling, tile, k), end, step, cache + k, peaks, sums, tiling, k);
  }
#endif
}
