#include "clops.h"
#include "team.h"

// One pass of a reduction: each team reduces its span to one texel along every axis that `reduced` marks.
// A cell walks INNER fastest, four loads at a time. With `fold_lanes` the four lanes become one.
__kernel void reduce(INPUT(x), OUTPUT(out), Team team, Pos reduced, int fold_lanes, float divisor) {
  __local float4 cells[ITEMS];
  const Pos index = team_index(team), end = team_end(team, index, INFO(x));
  const int step = team.mask.INNER + 1;
  FOR_CELLS(k) {
    const Pos start = cell_start(team, index, k);
    float4 result = neutral(MODE);
    Pos p;
#define WALK(a) for (p.a = start.a; p.a < end.a; p.a += team.mask.a + 1)
    WALK(OUTER0) WALK(OUTER1) WALK(OUTER2) {
      for (int first = start.INNER; first < end.INNER; first += 4 * step) {
        float4 v[4];
#pragma unroll
        for (int i = 0; i < 4; i++) {
          p.INNER = first + i * step;
          v[i] = p.INNER < end.INNER ? LOAD(x, p) : (float4)(neutral(MODE));
          if (MODE != SUM) v[i] = used_lanes(v[i], INFO(x).c - 4 * p.s, neutral(MODE));
        }
        result = combine(MODE, result, combine(MODE, combine(MODE, v[0], v[1]), combine(MODE, v[2], v[3])));
      }
    }
    cells[k] = result;
  }
  combine_cells(MODE, cells, team);
  FOR_CELLS(k) {
    const Pos p = cell_start(team, index, k);
    if (!(k & team.reduced_bits) && before(p, end)) {
#define PLACE(a) reduced.a ? index.a : p.a
      const float4 v = fold_lanes ? combine_lanes(MODE, cells[k]) : cells[k];
      STORE(out, position(PLACE(n), PLACE(s), PLACE(h), PLACE(w)), divisor == 1.0f ? v : v / divisor);
    }
  }
}
