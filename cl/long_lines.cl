#include "clops.h"
#include "lines.h"

// Softmax and its kin on lines of any length, with any work-group. It reads each line twice, BATCH texels at a time:
// once for both statistics, and once for the results.
//
// A few long lines would leave the device idle, so they may be cut into chunks, each with its own work-group. That
// takes two launches, which STAGE tells apart:
#define WHOLE 0      // a tile has whole lines;
#define SUMMARIZE 1  // it writes each chunk's center and spread, as two texels along AXIS;
#define APPLY 2      // it merges those `summaries`, and writes a chunk's results.

// The statistics of `count` values of a line.
typedef struct {
  Statistic center, spread;
  float count;
} Summary;

// The spread that s would have about another center.
static inline Statistic spread_about(Summary s, Statistic center) {
  const Statistic shift = s.center - center;
  return IS_NORM ? s.spread + s.count * shift * shift : s.spread * exp(shift);
}

static inline Summary merged(Summary a, Summary b) {
  Summary both;
  both.count = a.count + b.count;
  if (IS_NORM) both.center = a.center + (b.center - a.center) * (b.count / fmax(both.count, 1.0f));
  else both.center = fmax(a.center, b.center);
  both.spread = spread_about(a, both.center) + spread_about(b, both.center);
  return both;
}

// Merges into *all the texels first, first + step and so on, of the line through p.
static inline void add_batch(Summary *all, PASSED(x), Pos p, int first, int step, Pos end, int length, float origin) {
  float4 v[BATCH], center = NO_CENTER, spread = 0.0f;
  int count = 0;
  FOR(i, BATCH) v[i] = line_texel(PASS(x), p, first + i * step, end, length, origin);
  FOR(i, BATCH) center = REDUCED(CENTERING, center, v[i]);
  FOR(i, BATCH) count += clamp(left_from(first + i * step, end, length), 0, PER_TEXEL);
  Summary s = {of_texel(CENTERING, center), 0.0f, count};
  if (IS_NORM) s.center /= count;
  FOR(i, BATCH) spread += spread_of(v[i] - s.center, left_from(first + i * step, end, length));
  s.spread = of_texel(SUM, spread);
  *all = merged(*all, s);
}

#if STAGE == APPLY
#define SUMMARIES INPUT(summaries),
#else
#define SUMMARIES
#endif

__kernel void long_lines(SUMMARIES LINE_ARGUMENTS) {
  __local Summary partials[ITEMS];
  const Pos tile = tile_index(tiling), end = tile_end(tiling, tile, INFO(x));
  const int step = tiling.mask.AXIS + 1;

  FOR_PARTIALS(k) {
    const Pos own = first_texel(tiling, tile, k), line = nearest(own, end);
    Summary all = {NO_CENTER, 0.0f, 0.0f};
#if STAGE == APPLY
    const int chunk = PER_TEXEL * tiling.size.AXIS;
    for (int j = own.AXIS & (step - 1); j <= (length - 1) / chunk; j += step) {
      // With CHANNELS all four lanes have the statistic.
      const Summary next = {of_texel(MAX, LOAD(summaries, on_line(line, 2 * j))),
                            of_texel(MAX, LOAD(summaries, on_line(line, 2 * j + 1))), min(chunk, length - j * chunk)};
      all = merged(all, next);
    }
#else
    const float origin = line_origin(PASS(x), line, length);
    for (int first = own.AXIS; first < end.AXIS; first += BATCH * step)
      add_batch(&all, PASS(x), line, first, step, end, length, origin);
#endif
    partials[k] = all;
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  FOR_LEVELS(tiling, bit, done) {
    FOR_PARTIALS(k) if (!(k & done)) partials[k] = merged(partials[k], partials[k | bit]);
    barrier(CLK_LOCAL_MEM_FENCE);
  }

  FOR_PARTIALS(k) {
    const Pos own = first_texel(tiling, tile, k);
    if (!before(own, end)) continue;
    const Summary all = partials[k & ~tiling.reduced_bits];
#if STAGE == SUMMARIZE
    if (k & tiling.reduced_bits) continue;
    STORE(out, on_line(own, 2 * tile.AXIS), (float4)(all.center));
    STORE(out, on_line(own, 2 * tile.AXIS + 1), (float4)(all.spread));
#else
    const float origin = line_origin(PASS(x), own, length);
    const Statistic factor = FACTOR(all.spread);
    // Backwards, since the line's end may still be in the cache.
    for (int batch = (end.AXIS - 1 - own.AXIS) / (BATCH * step); batch >= 0; batch--) {
#define PLACE(i) (own.AXIS + (batch * BATCH + (i)) * step)
      float4 v[BATCH];
      FOR(i, BATCH) v[i] = LOAD(x, on_line(own, min(PLACE(i), end.AXIS - 1))) - origin - all.center;
      FOR(i, BATCH) v[i] = RESULT(FUNCTION == SOFTMAX ? power(v[i]) : v[i], factor, PLACE(i));
      FOR(i, BATCH) if (PLACE(i) < end.AXIS) STORE(out, on_line(own, PLACE(i)), v[i]);
    }
#endif
  }
}
