#include "clops.h"
#include "product.h"

// Any convolution or matrix product, with one output texel for each work-item. It suits a CPU, and any
// work-group. On a GPU, gemm.cl and gemv.cl are quicker where they apply.
//
// With ALIGNED, no texel mixes two groups.
#define FILTER(i, block) LOAD(weights, filter_position(FILTER_BATCH(image), i, block, ky, kx))

// The input index that tap k of output i reads, or -1.
static inline int source(Window window, int i, int k, int size) {
#if TRANSPOSED
  const int spread = i + window.pad - k * window.dilation;
  return spread >= 0 && spread % window.stride == 0 && spread / window.stride < size ? spread / window.stride : -1;
#else
  const int at = i * window.stride - window.pad + k * window.dilation;
  return inside(at, size) ? at : -1;
#endif
}

// Terms are summed in short runs, and the runs by Kahan summation, so that millions of terms stay accurate.
#define RUN_LENGTH 128

static inline void add_run(float4 *sum, float4 *lost, float4 run) {
  const float4 term = run - *lost, total = *sum + term;
  *lost = isfinite(total) ? (total - *sum) - term : (float4)(0.0f);
  *sum = total;
}

__kernel void conv(PRODUCT_ARGUMENTS) {
  Pos p;
  if (!owns(out, &p)) return;
  const int ins = product.ins, outs = product.outs, image = modulo(p.n, product.images), n = X_BATCH(image);
  const int first_in = divide(p.n, product.images) * product.split_ins;
  const int end_in = first_in + min(product.split_ins, ins - first_in);
  const int4 o = min(4 * p.s + (int4)(0, 1, 2, 3), (int4)(INFO(out).c - 1)), group = o / outs, first = group * ins;
  const int4 filter_in = TRANSPOSED ? first : (int4)(0), filter_out = TRANSPOSED ? o - group * outs : o;
  float4 sum = 0.0f, lost = 0.0f;
  for (int ky = 0; ky < down.size; ky++) {
    const int h = source(down, p.h, ky, INFO(x).h);
    for (int kx = 0; kx < across.size && h >= 0; kx++) {
      const int w = source(across, p.w, kx, INFO(x).w);
      for (int start = first_in; start < end_in && w >= 0; start += RUN_LENGTH) {
        const int end = min(end_in - start, RUN_LENGTH) + start;
        float4 run = 0.0f;
#if ALIGNED
        for (int i = start; i < end; i += 4) {
          const float4 v = LOAD(x, position(n, (first.x + i) >> 2, h, w));
#define ADD(j, value) if (i + j < end) run = mad(value, FILTER(filter_in.x + i + j, filter_out.x >> 2), run)
          ADD(0, v.x); ADD(1, v.y); ADD(2, v.z); ADD(3, v.w);
        }
#else
#define TERM(l) \
  LOAD_ONE(x, n, first.l + i, h, w) * lane(FILTER(filter_in.l + i, filter_out.l >> 2), filter_out.l & 3)
        for (int i = start; i < end; i++) run += (float4)(TERM(x), TERM(y), TERM(z), TERM(w));
#endif
        add_run(&sum, &lost, run);
      }
    }
  }
  STORE_RESULT(p, FINISH(sum, p.s));
}
