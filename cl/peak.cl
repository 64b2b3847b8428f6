#include "clops.h"

// Measures the device's peak rate of arithmetic: 128 floating-point operations a round, in independent chains.
__kernel void peak(OUTPUT(out), int rounds, float factor) {
  Pos p;
  if (!owns(out, &p)) return;
  const float16 seed = p.w * 1e-3f + (float16)(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
  float16 a = seed, b = seed + 16.0f, c = seed + 32.0f, d = seed + 48.0f;
  for (int i = 0; i < rounds; i++) {
    a = fma(a, factor, factor), b = fma(b, factor, factor), c = fma(c, factor, factor), d = fma(d, factor, factor);
  }
  a += b + c + d;
  STORE(out, p, a.lo.lo + a.lo.hi + a.hi.lo + a.hi.hi);
}
