#include "clops.h"
#include "product.h"

// Finishes a product whose sum was split among work-groups. x has the partial sums, one after another along n.
__kernel void sum_splits(INPUT(x), BIAS_INPUT EPILOGUE_OPERANDS OUTPUT(out), float low, float high EPILOGUE_CONSTANTS) {
  Pos p;
  if (!owns(out, &p)) return;
  float4 sum = 0.0f;
#pragma unroll 8
  for (int n = p.n; n < INFO(x).n; n += INFO(out).n) sum += LOAD(x, position(n, p.s, p.h, p.w));
  STORE_RESULT(p, FINISH(sum, p.s));
}
