// Applies up to eight functions of functions.h to a texel, for elementwise.cl, broadcast.cl and epilogue.h.
//
// For step i the host defines STEPi, the function, and HASi, whether it has the operand yi. Its constants are ki.
// Bit i of ROUND rounds its result to fp16, as storing it would, so that fusing changes no bit.
#include "functions.h"

#define OPERAND_0(t)
#define OPERAND_1(t) INPUT(t),
#define OPERAND(i) JOIN(OPERAND_, HAS##i)(y##i)

#define FUSED_OPERANDS OPERAND(0) OPERAND(1) OPERAND(2) OPERAND(3) OPERAND(4) OPERAND(5) OPERAND(6) OPERAND(7)
#define FUSED_CONSTANTS float2 k0, float2 k1, float2 k2, float2 k3, float2 k4, float2 k5, float2 k6, float2 k7
// The arguments that the two elementwise kernels start with.
#define FUSED_ARGUMENTS INPUT(x), FUSED_OPERANDS OUTPUT(out), FUSED_CONSTANTS

// The kernel defines READ(t, at), which loads an operand's texel.
#define VALUE_0(t, at) (float4)(0.0f)
#define VALUE_1(t, at) READ(t, at)
#define APPLY(i, v, at)                                 \
  v = STEP##i(v, JOIN(VALUE_, HAS##i)(y##i, at), k##i); \
  if (ROUND >> i & 1) v = from_half(to_half(v));
#define APPLY_ALL(v, at)                                          \
  APPLY(0, v, at) APPLY(1, v, at) APPLY(2, v, at) APPLY(3, v, at) \
  APPLY(4, v, at) APPLY(5, v, at) APPLY(6, v, at) APPLY(7, v, at)
