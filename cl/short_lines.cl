#include "clops.h"
#include "lines.h"

// Softmax and its kin on lines that fit in a work-group's registers, so that each is read once.
// There is a work-item for each partial of reduction.h. A line has ALONG of them, with CACHED texels each.

// Reduces a value from each work-item of a line, and gives all of them the result. It adds FAN at a time, since
// barriers cost more than loads from local memory.
static inline Statistic of_line(int mode, Statistic own, __local Statistic *partials, Tiling tiling) {
  const int k = get_local_id(0), shift = tiling.shift.AXIS, place = k >> shift & (ALONG - 1);
  partials[k] = own;
  barrier(CLK_LOCAL_MEM_FENCE);
  for (int left = ALONG; left > FAN; left /= FAN) {
    const int kept = max(left / FAN, FAN);
    if (place < kept) {
      FOR(j, FAN) if (j && j * kept < left) own = REDUCED(mode, own, partials[k + (j * kept << shift)]);
      partials[k] = own;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
  }
  const int first = k & ~tiling.reduced_bits;
  Statistic result = partials[first];
  FOR(j, FAN) if (j) result = REDUCED(mode, result, partials[first + (j << shift)]);
  return result;
}

__kernel void short_lines(LINE_ARGUMENTS) {
  __local Statistic centers[ITEMS], spreads[ITEMS];
  const Pos tile = tile_index(tiling), end = tile_end(tiling, tile, INFO(x));
  const Pos own = first_texel(tiling, tile, get_local_id(0)), line = nearest(own, end);
#define PLACE(i) (own.AXIS + (i) * ALONG)

  const float origin = line_origin(PASS(x), line, length);
  float4 cache[CACHED], own_center = NO_CENTER, own_spread = 0.0f;
  FOR(i, CACHED) cache[i] = line_texel(PASS(x), line, PLACE(i), end, length, origin);
  FOR(i, CACHED) own_center = REDUCED(CENTERING, own_center, cache[i]);
  Statistic center = of_line(CENTERING, of_texel(CENTERING, own_center), centers, tiling);
  if (IS_NORM) center /= length;

  FOR(i, CACHED) {
    const float4 centered = cache[i] - center, spread = spread_of(centered, left_from(PLACE(i), end, length));
    own_spread += spread;
    cache[i] = FUNCTION == SOFTMAX ? spread : centered;
  }
  const Statistic spread = of_line(SUM, of_texel(SUM, own_spread), spreads, tiling), factor = FACTOR(spread);

  if (!before(own, end)) return;
  FOR(i, CACHED) cache[i] = RESULT(cache[i], factor, PLACE(i));
  FOR(i, CACHED) if (PLACE(i) < end.AXIS) STORE(out, on_line(line, PLACE(i)), cache[i]);
}
