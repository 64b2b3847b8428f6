#include "clops.h"
#include "team.h"

// Softmax along AXIS, which one team spans whole. The first KEPT texels of each cell stay in local memory between
// the three sweeps; any more are read again. With CHANNELS, the lanes are part of the axis.
#define KEPT 4

__kernel void softmax(INPUT(x), OUTPUT(out), Team team) {
  __local float4 held[KEPT][ITEMS], peaks[ITEMS], sums[ITEMS];
  const Pos index = team_index(team), end = team_end(team, index, INFO(x));
  const int step = team.mask.AXIS + 1, lead = ~team.reduced_bits;
#define VALUE(p) (CHANNELS ? used_lanes(LOAD(x, p), INFO(x).c - 4 * p.s, -INFINITY) : LOAD(x, p))
#define ACROSS(mode, v) (CHANNELS ? combine_lanes(mode, v) : v)
#define FOR_KEPT(i, p) _Pragma("unroll") for (int i = 0; i < KEPT; i++, p.AXIS += step)
#define FOR_REST(p) for (; before(p, end); p.AXIS += step)

  FOR_CELLS(k) {
    Pos p = cell_start(team, index, k);
    float4 v[KEPT], peak = -INFINITY;
    FOR_KEPT(i, p) v[i] = before(p, end) ? VALUE(p) : (float4)(-INFINITY);
    // fmax will do: a NaN reaches every result through the sum.
#pragma unroll
    for (int i = 0; i < KEPT; i++) peak = fmax(peak, held[i][k] = v[i]);
    FOR_REST(p) peak = fmax(peak, VALUE(p));
    peaks[k] = peak;
  }
  combine_cells(MAX, peaks, team);
  FOR_CELLS(k) {
    Pos p = cell_start(team, index, k);
    const float4 peak = ACROSS(MAX, peaks[k & lead]);
    float4 sum = 0.0f;
    FOR_KEPT(i, p) sum += held[i][k] = exp(held[i][k] - peak);
    FOR_REST(p) sum += exp(VALUE(p) - peak);
    sums[k] = sum;
  }
  combine_cells(SUM, sums, team);
  FOR_CELLS(k) {
    Pos p = cell_start(team, index, k);
    const float4 share = 1.0f / ACROSS(SUM, sums[k & lead]);
    FOR_KEPT(i, p) if (before(p, end)) STORE(out, p, held[i][k] * share);
    FOR_REST(p) STORE(out, p, exp(VALUE(p) - ACROSS(MAX, peaks[k & lead])) * share);
  }
}
