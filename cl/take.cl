#include "clops.h"

// Picks rows by indexes that are known only when the kernel runs: output row h is the input's row indexes[h].
// A negative index counts from the end. One that is out of range gives NaN.
__kernel void take(INPUT(x), INPUT(indexes), OUTPUT(out)) {
  Pos p;
  if (!owns(out, &p)) return;
  const float index = ((__global const float *)indexes)[p.h], rows = INFO(x).h;
  const bool present = index >= -rows && index < rows;
  const int row = present ? (int)(index < 0.0f ? index + rows : index) : 0;
  STORE(out, p, present ? LOAD(x, position(p.n, p.s, row, p.w)) : (float4)(NAN));
}
