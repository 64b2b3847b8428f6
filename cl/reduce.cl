#include "clops.h"
#include "reduction.h"

// MOMENT chooses the terms that are reduced. With 0 they are the values of x. Instance normalization, which has an
// `origin` and a `mean` for each channel of each image, uses 1 for x - origin, and 2 for (x - origin - mean)^2.
#if MOMENT == 0
#define CENTERS
#define TERM(v) (v)
#elif MOMENT == 1
#define CENTERS INPUT(origin),
#define TERM(v) ((v) - own_origin)
#else
#define CENTERS INPUT(origin), INPUT(mean),
#define TERM(v) squared((v) - own_origin - own_mean)
static inline float4 squared(float4 v) { return v * v; }
#endif
#define OF_CHANNEL(t, p) LOAD(t, position(min(p.n, end.n - 1), min(p.s, end.s - 1), 0, 0))

// One pass of a sum, maximum or minimum: each work-group reduces its tile to one texel along every axis that
// `reduced` marks. The loops run over OUTER0 to OUTER2 and then INNER, with four loads in flight.
// With `fold_lanes` the channels are reduced too, so a texel's four lanes become one.
__kernel void reduce(INPUT(x), CENTERS OUTPUT(out), Tiling tiling, Pos reduced, int fold_lanes, float divisor) {
  __local float4 partials[ITEMS];
  const Pos tile = tile_index(tiling), end = tile_end(tiling, tile, INFO(x));
  const int step = tiling.mask.INNER + 1;
  FOR_PARTIALS(k) {
    const Pos start = first_texel(tiling, tile, k);
#if MOMENT >= 1
    const float4 own_origin = OF_CHANNEL(origin, start);
#endif
#if MOMENT == 2
    const float4 own_mean = OF_CHANNEL(mean, start);
#endif
    float4 result = neutral(MODE);
    Pos p;
#define ALONG(a) for (p.a = start.a; p.a < end.a; p.a += tiling.mask.a + 1)
    ALONG(OUTER0) ALONG(OUTER1) ALONG(OUTER2) {
      for (int first = start.INNER; first < end.INNER; first += 4 * step) {
        float4 v[4];
#pragma unroll
        for (int i = 0; i < 4; i++) {
          p.INNER = first + i * step;
          v[i] = p.INNER < end.INNER ? TERM(LOAD(x, p)) : (float4)(neutral(MODE));
          if (MODE != SUM) v[i] = fill_unused(v[i], INFO(x).c - 4 * p.s, neutral(MODE));
        }
        result = combine(MODE, result, combine(MODE, combine(MODE, v[0], v[1]), combine(MODE, v[2], v[3])));
      }
    }
    partials[k] = result;
  }
  combine_partials(MODE, partials, tiling);
  FOR_PARTIALS(k) {
    const Pos p = first_texel(tiling, tile, k);
    if (!(k & tiling.reduced_bits) && before(p, end)) {
#define PLACE(a) reduced.a ? tile.a : p.a
      const float4 v = fold_lanes ? combine_lanes(MODE, partials[k]) : partials[k];
      STORE(out, position(PLACE(n), PLACE(s), PLACE(h), PLACE(w)), divisor == 1.0f ? v : v / divisor);
    }
  }
}
