// Lets a convolution or matrix product do the elementwise operators after it, such as a residual add and an
// activation, before it stores a result. The host defines EPILOGUE if there are any, and then those of fusion.h.

#if EPILOGUE
#include "fusion.h"
#define READ(t, at) LOAD_BROADCAST(t, at)
#define EPILOGUE_OPERANDS FUSED_OPERANDS
#define EPILOGUE_CONSTANTS , FUSED_CONSTANTS
// The value is first rounded as storing it would, so that fusing changes no bit.
#define STORE_RESULT(p, value)                                 \
  do {                                                         \
    float4 fused = FP16 ? from_half(to_half(value)) : (value); \
    APPLY_ALL(fused, p)                                        \
    STORE(out, p, fused);                                      \
  } while (0)
#else
#define EPILOGUE_OPERANDS
#define EPILOGUE_CONSTANTS
#define STORE_RESULT(p, value) STORE(out, p, value)
#endif
