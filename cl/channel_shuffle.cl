#include "clops.h"

// Channel shuffle: it deals the channels of `groups` groups out in turn, and writes those from `first` on.
// The even lanes come from `even` and the odd ones from `odd`. Either those are one tensor, whose groups start
// `spacing` channels apart, or they are the two groups, and `spacing` is 0.
__kernel void channel_shuffle(INPUT(even), INPUT(odd), OUTPUT(out), int first, Divisor groups, int spacing) {
  Pos p;
  if (!owns(out, &p)) return;
  int c[4];
#pragma unroll
  for (int l = 0; l < 4; l++) {
    const int dealt = first + min(4 * p.s + l, INFO(out).c - 1);
    c[l] = modulo(dealt, groups) * spacing + divide(dealt, groups);
  }
#define LANE(t, l) LOAD_ONE(t, p.n, c[l], p.h, p.w)
  STORE(out, p, (float4)(LANE(even, 0), LANE(odd, 1), LANE(even, 2), LANE(odd, 3)));
}
