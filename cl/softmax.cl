#include "clops.h"
#include "team.h"

// Softmax along AXIS, which one team spans whole. With CHANNELS, the lanes are part of the axis.
//
// The first KEPT texels of each cell stay on the chip between the three sweeps, and any more are read again.
// With OWN_CELL the work-group has an item for each cell, which keeps them in registers.
#if OWN_CELL
#undef FOR_CELLS
#define FOR_CELLS(k) for (int k = get_local_id(0), once = 1; once; once = 0)
#define HELD(i, k) held[i]
#else
#define HELD(i, k) held[i][k]
#endif

// The cells on a line of the axis are combined in a tree until DIRECT are left, which each of them then reads.
static inline void share(int mode, __local float4 *cells, Team team) {
  team.reduced_bits &= ~((DIRECT - 1) << team.shift.AXIS);
  combine_cells(mode, cells, team);
}

// What the cells that share cell k's line come to.
static inline float4 along_axis(int mode, __local const float4 *cells, Team team, int k) {
  const int first = k & ~team.reduced_bits;
  float4 v = cells[first];
#pragma unroll
  for (int j = 1; j < DIRECT; j++) {
    const float4 next = cells[first | j << team.shift.AXIS];
    v = mode == MAX ? fmax(v, next) : v + next;
  }
  return CHANNELS ? combine_lanes(mode, v) : v;
}

__kernel void softmax(INPUT(x), OUTPUT(out), Team team) {
  __local float4 peaks[ITEMS], sums[ITEMS];
#if OWN_CELL
  float4 held[KEPT];
#else
  __local float4 held[KEPT][ITEMS];
#endif
  const Pos index = team_index(team), end = team_end(team, index, INFO(x));
  const int step = team.mask.AXIS + 1;
#define TEXEL(p) LOAD_IF(x, p, before(p, end))
#define VALUE(p) (CHANNELS ? used_lanes(TEXEL(p), INFO(x).c - 4 * p.s, -INFINITY) : TEXEL(p))
#define FOR_KEPT(i, p) _Pragma("unroll") for (int i = 0; i < KEPT; i++, p.AXIS += step)
#define FOR_REST(p) for (; before(p, end); p.AXIS += step)

  FOR_CELLS(k) {
    Pos p = cell_start(team, index, k);
    float4 peak = -INFINITY;
    // fmax will do: a NaN reaches every result through the sum.
    FOR_KEPT(i, p) {
      const float4 v = VALUE(p);
      peak = fmax(peak, HELD(i, k) = before(p, end) ? v : (float4)(-INFINITY));
    }
    FOR_REST(p) peak = fmax(peak, VALUE(p));
    peaks[k] = peak;
  }
  share(MAX, peaks, team);
  FOR_CELLS(k) {
    Pos p = cell_start(team, index, k);
    const float4 peak = along_axis(MAX, peaks, team, k);
    float4 sum = 0.0f;
    FOR_KEPT(i, p) sum += HELD(i, k) = exp(HELD(i, k) - peak);
    FOR_REST(p) sum += exp(VALUE(p) - peak);
    sums[k] = sum;
  }
  share(SUM, sums, team);
  FOR_CELLS(k) {
    Pos p = cell_start(team, index, k);
    const float4 scale = 1.0f / along_axis(SUM, sums, team, k);
    FOR_KEPT(i, p) if (before(p, end)) STORE(out, p, HELD(i, k) * scale);
    FOR_REST(p) STORE(out, p, exp(VALUE(p) - along_axis(MAX, peaks, team, k)) * scale);
  }
}
