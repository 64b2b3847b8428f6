// The arguments, filter loads and bias of the kernels for convolutions and matrix products.
//
// They see a matrix product as a 1x1 convolution: a row of the left matrix is a pixel with its K values as channels,
// and with MATRIX, the filter is the right matrix. If there are several of those (BATCHED), `batches` gives, for each
// output matrix, the indexes of its two factors.
//
// A long sum with few outputs may be split by input channels. `out` then holds the partial sums, one after another
// along n, and sum_splits.cl adds them up.
#include "epilogue.h"
#include "window.h"

// It mirrors `_Product.struct` in clgpu_ops/ops/products.py.
// The last two lines are for product_tile.h, which explains them.
typedef struct {
  int ins, outs;   // The input and output channels of one group.
  int split_ins;   // The input channels of one split.
  Divisor images;  // The size of the result along n.
  int pixels, strip_bits, phases, phases_across;
  Divisor width, height, parts, taps, taps_across;
} Product;

#if BATCHED
#define BATCHES __global const int2 *restrict batches,
#define X_BATCH(n) batches[n].x
#define FILTER_BATCH(n) batches[n].y
#else
#define BATCHES
#define X_BATCH(n) (n)
#define FILTER_BATCH(n) 0
#endif

// Where the filter has the weights from input channel i to a block of output channels. A TRANSPOSED filter counts i
// among all channels and the block within its group; a plain one does the opposite.
static inline Pos filter_position(int batch, int i, int block, int ky, int kx) {
#if MATRIX
  return position(batch, block, i, 0);
#else
  return position(i, block, ky, kx);
#endif
}

#if BIAS
#define BIAS_INPUT INPUT(bias),
#define FINISH(v, block) clip(v + LOAD(bias, position(0, block, 0, 0)), low, high)
#else
#define BIAS_INPUT
#define FINISH(v, block) clip(v, low, high)
#endif

#define PRODUCT_ARGUMENTS                                                     \
  INPUT(x), INPUT(weights), BIAS_INPUT EPILOGUE_OPERANDS OUTPUT(out), BATCHES \
  Window down, Window across, Product product, float low, float high EPILOGUE_CONSTANTS
