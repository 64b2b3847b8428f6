// The arguments, filter loads and bias of conv.cl and gemm.cl.
//
// Both see a matrix product as a 1x1 convolution: a row of the left matrix is a pixel with its K values as channels,
// and the right matrix is the filter. `batches` then gives, for each output matrix, the indexes of its two factors.
#include "epilogue.h"
#include "window.h"

#if MATMUL
#define EXTRA __global const int2 *restrict batches,
#define BATCH(n) batches[n].x
#define FILTER(n, i, block, ky, kx) LOAD(weights, position(batches[n].y, block, i, 0))
#else
#define EXTRA
#define BATCH(n) (n)
#define FILTER(n, i, block, ky, kx) LOAD(weights, position(i, block, ky, kx))
#endif

#if BIAS
#define BIAS_INPUT INPUT(bias),
#define FINISH(v, block) clip(v + LOAD(bias, position(0, block, 0, 0)), low, high)
#else
#define BIAS_INPUT
#define FINISH(v, block) clip(v, low, high)
#endif

#define PRODUCT_ARGUMENTS                                             \
  INPUT(x), INPUT(weights), BIAS_INPUT EPILOGUE_OPERANDS OUTPUT(out), \
  EXTRA Window down, Window across, float low, float high EPILOGUE_CONSTANTS
