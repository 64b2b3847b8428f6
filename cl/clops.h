// Lets one kernel serve every format, storage and precision. Every built-in kernel includes it.
//
// A texel is four values, its lanes, which hold one block of four channels at one pixel. A kernel declares
// INPUT(x) or OUTPUT(out), and uses LOAD and STORE on float4 texels at logical positions. For each such argument the
// host defines NAME_STORAGE (image, buffer or plain) and NAME_HALF (0 or 1), and passes a Tensor after the memory
// object, which the kernel reads as INFO(x). Shapes and layouts are data, so a new one costs no compile.
//
// The host refuses tensors of 2^31 elements or more, so every index fits an int.
// The structs mirror clgpu_ops/ops/launches.py.

// A fused multiply-add rounds once, and would make results differ between devices.
#pragma OPENCL FP_CONTRACT OFF

// A texel's position: batch, block of four channels, row, column.
typedef struct { int n, s, h, w; } Pos;

// Divides by `value` with a multiplication and a shift.
typedef struct { uint value, magic, shift; } Divisor;

// A tensor's shape and layout, and how work-items map to its texels.
typedef struct {
  int n, c, h, w;
  Pos across, down;  // Steps in an image's x and y. A buffer has only `across`; a plain one counts elements.
                     // An axis of size 1 has a step of 0, so that loads broadcast along it.
  Pos grid_axis;     // Where each axis comes from in the global id: 0 is x, 1 y, 2 z % inner and 3 z / inner.
  uint grid_x, grid_y, grid_z;  // The global size with one work-item for each texel.
  Divisor inner;
} Tensor;

#define JOIN_(a, b) a##b
#define JOIN(a, b) JOIN_(a, b)

#define INPUT_image __read_only image2d_t
#define INPUT_buffer __global const void *restrict
#define INPUT_plain __global const void *restrict
#define OUTPUT_image __write_only image2d_t
#define OUTPUT_buffer __global void *restrict
#define OUTPUT_plain __global void *restrict

#define INPUT(t) JOIN(INPUT_, t##_STORAGE) t, const Tensor t##_info
#define OUTPUT(t) JOIN(OUTPUT_, t##_STORAGE) t, const Tensor t##_info
#define INFO(t) JOIN(t, _info)
// Hands an input on to a function, which declares it with PASSED. Oclgrind cannot run an inlined `restrict`.
#define PASS(t) t, t##_info
#define PASSED(t) JOIN(PASSED_, t##_STORAGE) t, const Tensor t##_info
#define PASSED_image __read_only image2d_t
#define PASSED_buffer __global const void *
#define PASSED_plain __global const void *

// Sets *p to this work-item's texel of t. False for a work-item past the tensor's edge.
#define owns(t, p) locate(INFO(t), get_global_id(0), get_global_id(2), p)
// Runs a statement for each texel p of t that this work-item owns: RUN neighbours along the grid's x. That is
// one on a GPU, and many on a CPU, where a work-item costs more than a texel.
#define FOR_OWNED(t, p)                                                                   \
  Pos p;                                                                                  \
  for (int left = locate(INFO(t), get_global_id(0) * RUN, get_global_id(2), &p)           \
                      ? min((uint)RUN, INFO(t).grid_x - (uint)get_global_id(0) * RUN) : 0; \
       left; left--, p = next_texel(INFO(t), p))
// As `owns`, for two texels a work-item: sets *p and *q, and returns how many of the two it owns. With one,
// *q is *p. Two loads in flight per work-item are what fp16 needs to fill a GPU's memory bus.
#define owns_pair(t, p, q) locate_pair(INFO(t), p, q)
// Reads a texel. Its unused lanes are zero, since STORE writes them so. Neither checks that p is in the tensor.
#define LOAD(t, p) JOIN(load_, t##_STORAGE)(t, t##_info, t##_HALF, p)
// Reads a texel, or without a branch gives zero where it is not `present`, as in padding. p may then lie outside.
#define LOAD_IF(t, p, present) JOIN(LOAD_IF_, t##_STORAGE)(t, p, present)
#define LOAD_IF_image(t, p, present) load_bordered(t, t##_info, p, present)
#define LOAD_IF_buffer(t, p, present) ((present) ? LOAD(t, p) : (float4)(0.0f))
#define LOAD_IF_plain LOAD_IF_buffer
// Reads a texel of a tensor that may broadcast along its channels too: a single channel fills all four lanes.
#define LOAD_BROADCAST(t, p) broadcast_lanes(LOAD(t, p), INFO(t))
// Reads one element. Unlike LOAD, it takes a channel and not a block.
#define LOAD_ONE(t, n, c, h, w) lane(LOAD(t, position(n, (c) >> 2, h, w)), (c) & 3)
#define STORE(t, p, v) JOIN(store_, t##_STORAGE)(t, t##_info, t##_HALF, p, v)

// ---- Positions

static inline int divide(int i, Divisor d) {
#ifdef __EMBEDDED_PROFILE__  // Which need not have 64-bit integers. Elsewhere they are quicker on a CPU.
  return (mul_hi((uint)i, d.magic) + (uint)i) >> d.shift;
#else
  return ((uint)(((ulong)(uint)i * d.magic) >> 32) + (uint)i) >> d.shift;
#endif
}

static inline int modulo(int i, Divisor d) { return i - divide(i, d) * (int)d.value; }

static inline int pick(int axis, int x, int y, int inner, int outer) {
  return axis == 0 ? x : axis == 1 ? y : axis == 2 ? inner : outer;
}

// Sets *p to the texel of t at the global id (x, get_global_id(1), z). False if that is past its edge.
static inline bool locate(Tensor t, uint x, uint z, Pos *p) {
  const uint y = get_global_id(1);
  const int outer = divide(z, t.inner), inner = modulo(z, t.inner);
  p->n = pick(t.grid_axis.n, x, y, inner, outer);
  p->s = pick(t.grid_axis.s, x, y, inner, outer);
  p->h = pick(t.grid_axis.h, x, y, inner, outer);
  p->w = pick(t.grid_axis.w, x, y, inner, outer);
  return x < t.grid_x && y < t.grid_y && z < t.grid_z;
}

static inline int locate_pair(Tensor t, Pos *p, Pos *q) {
  const uint depth = get_local_size(2), z = get_global_id(2) + get_group_id(2) * depth;
  const bool both = z + depth < t.grid_z;
  locate(t, get_global_id(0), both ? z + depth : z, q);
  return locate(t, get_global_id(0), z, p) ? 1 + both : 0;
}

// The neighbour along the grid's x.
static inline Pos next_texel(Tensor t, Pos p) {
  const Pos next = {p.n + !t.grid_axis.n, p.s + !t.grid_axis.s, p.h + !t.grid_axis.h, p.w + !t.grid_axis.w};
  return next;
}

static inline Pos position(int n, int s, int h, int w) {
  const Pos p = {n, s, h, w};
  return p;
}

// The work-group's size and this work-item's number in it, as if it had one axis.
static inline int group_size(void) { return get_local_size(0) * get_local_size(1) * get_local_size(2); }

static inline int local_index(void) {
  return (get_local_id(2) * get_local_size(1) + get_local_id(1)) * get_local_size(0) + get_local_id(0);
}

static inline int offset(Pos p, Pos step) { return p.n * step.n + p.s * step.s + p.h * step.h + p.w * step.w; }

static inline float lane(float4 v, int i) { return i & 2 ? (i & 1 ? v.w : v.z) : (i & 1 ? v.y : v.x); }

static inline float4 broadcast_lanes(float4 v, Tensor t) { return t.c == 1 ? v.xxxx : v; }

// v with the lanes from `used` on set to zero.
static inline float4 keep_lanes(float4 v, int used) {
  return (float4)(v.x, used > 1 ? v.y : 0.0f, used > 2 ? v.z : 0.0f, used > 3 ? v.w : 0.0f);
}

// As NumPy's, these pass NaN on; fmax and fmin would turn it into a number.
static inline float4 maximum(float4 a, float4 b) { return ((a > b) | (a != a)) ? a : b; }
static inline float4 minimum(float4 a, float4 b) { return ((a < b) | (a != a)) ? a : b; }
static inline float4 clip(float4 v, float low, float high) {
  v = v <= low ? low : v;
  return v > high ? high : v;
}

// ---- fp16, which needs no cl_khr_fp16. Converting private bits is three times as fast on NVIDIA as
// vload_half on global memory.

#if defined(__F16C__) && defined(__has_builtin)
#if __has_builtin(__builtin_ia32_vcvtps2ph) && __has_builtin(__builtin_ia32_vcvtph2ps)
#define X86_HALVES
#endif
#endif

#ifdef X86_HALVES
// PoCL calls its own conversions as functions, at several times the cost of the instruction.
typedef short Halves __attribute__((vector_size(16)));
typedef float Floats __attribute__((vector_size(16)));
static inline ushort4 to_half(float4 v) {
  Halves bits = __builtin_ia32_vcvtps2ph(__builtin_astype(v, Floats), 0);
#if __clang_major__ < 15 || __clang_major__ > 18  // PoCL 5 crashes on inline assembly.
  __asm__("" : "+x"(bits));  // Keeps it in a register: converting straight into memory is slow on AMD Zen.
#endif
  return __builtin_astype(bits, ushort8).lo;
}
static inline float4 from_half(ushort4 bits) {
  return __builtin_astype(__builtin_ia32_vcvtph2ps(__builtin_astype((ushort8)(bits, bits), Halves)), float4);
}
#else
static inline ushort4 to_half(float4 v) {
  ushort4 bits;
  vstore_half4_rte(v, 0, (half *)&bits);
  return bits;
}

static inline float4 from_half(ushort4 bits) { return vload_half4(0, (const half *)&bits); }
#endif

// ---- Images

#ifdef __IMAGE_SUPPORT__
__constant sampler_t EXACT = CLK_NORMALIZED_COORDS_FALSE | CLK_ADDRESS_NONE | CLK_FILTER_NEAREST;
__constant sampler_t BORDERED = CLK_NORMALIZED_COORDS_FALSE | CLK_ADDRESS_CLAMP | CLK_FILTER_NEAREST;

// write_imagef truncates to fp16 on NVIDIA and Mesa, so it is given values that fp16 holds exactly.
static inline void write_image(__write_only image2d_t image, bool fp16, int2 xy, float4 v) {
  write_imagef(image, xy, fp16 ? from_half(to_half(v)) : v);
}

static inline float4 load_image(__read_only image2d_t image, Tensor t, bool fp16, Pos p) {
  return read_imagef(image, EXACT, (int2)(offset(p, t.across), offset(p, t.down)));
}

static inline float4 load_bordered(__read_only image2d_t image, Tensor t, Pos p, bool present) {
  return read_imagef(image, BORDERED, (int2)(present ? offset(p, t.across) : -1, offset(p, t.down)));
}

static inline void store_image(__write_only image2d_t image, Tensor t, bool fp16, Pos p, float4 v) {
  write_image(image, fp16, (int2)(offset(p, t.across), offset(p, t.down)), keep_lanes(v, t.c - 4 * p.s));
}
#endif

// ---- Buffers of texels

static inline float4 read_texel(__global const void *data, bool fp16, int i) {
  return fp16 ? from_half(as_ushort4(((__global const uint2 *)data)[i])) : ((__global const float4 *)data)[i];
}

static inline void write_texel(__global void *data, bool fp16, int i, float4 v) {
  if (fp16) ((__global uint2 *)data)[i] = as_uint2(to_half(v));
  else ((__global float4 *)data)[i] = v;
}

static inline float4 load_buffer(__global const void *data, Tensor t, bool fp16, Pos p) {
  return read_texel(data, fp16, offset(p, t.across));
}

static inline void store_buffer(__global void *data, Tensor t, bool fp16, Pos p, float4 v) {
  write_texel(data, fp16, offset(p, t.across), keep_lanes(v, t.c - 4 * p.s));
}

// ---- Plain buffers, where a texel's `used` lanes are the elements i, i + step, ...

#define GATHER(d, i, step, used) \
  d[i], used > 1 ? d[i + step] : 0, used > 2 ? d[i + 2 * step] : 0, used > 3 ? d[i + 3 * step] : 0

#define SCATTER(d, i, step, used, v)   \
  d[i] = v.x;                          \
  if (used > 1) d[i + step] = v.y;     \
  if (used > 2) d[i + 2 * step] = v.z; \
  if (used > 3) d[i + 3 * step] = v.w

static inline float4 read_lanes(__global const void *data, bool fp16, int i, int step, int used) {
  __global const ushort *halves = data;
  __global const float *floats = data;
  return fp16 ? from_half((ushort4)(GATHER(halves, i, step, used))) : (float4)(GATHER(floats, i, step, used));
}

static inline void write_lanes(__global void *data, bool fp16, int i, int step, int used, float4 v) {
  if (fp16) {
    const ushort4 bits = to_half(v);
    SCATTER(((__global ushort *)data), i, step, used, bits);
  } else {
    SCATTER(((__global float *)data), i, step, used, v);
  }
}

static inline int first_element(Tensor t, Pos p) {
  p.s *= 4;
  return offset(p, t.across);
}

// With the channels innermost and no block partly filled, each texel is one aligned vector.
static inline bool holds_texels(Tensor t) { return t.across.s == 1 && t.c % 4 == 0; }

static inline float4 load_plain(__global const void *data, Tensor t, bool fp16, Pos p) {
  if (holds_texels(t)) return read_texel(data, fp16, first_element(t, p) >> 2);
  return read_lanes(data, fp16, first_element(t, p), t.across.s, t.c - 4 * p.s);
}

static inline void store_plain(__global void *data, Tensor t, bool fp16, Pos p, float4 v) {
  if (holds_texels(t)) write_texel(data, fp16, first_element(t, p) >> 2, v);
  else write_lanes(data, fp16, first_element(t, p), t.across.s, t.c - 4 * p.s, v);
}
