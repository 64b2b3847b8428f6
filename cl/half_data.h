// The functions of cl_khr_fp16 that convert, pick, load and store halves. half.h says how this file is used.

// ---- Conversions. A line names the target, and defines convert_<target> in every width and rounding mode. ----

#define CLOPS_NAMED_MODES(FORM, T, N) FORM(T, N, _rte) FORM(T, N, _rtz) FORM(T, N, _rtp) FORM(T, N, _rtn)
#define CLOPS_ROUNDING_MODES(FORM, T, N) FORM(T, N, ) CLOPS_NAMED_MODES(FORM, T, N)

// Widening is exact, so the driver's conversion from float does the rest.
#define CLOPS_FROM_HALF(T, N, MODE) \
  CLOPS_OVERLOAD T##N convert_##T##N##MODE(half##N _x) { return convert_##T##N##MODE(clops_widen(_x)); }
// A NaN must saturate to 0, which PoCL does not see to.
#define CLOPS_FROM_HALF_SATURATED(T, N, MODE)                              \
  CLOPS_OVERLOAD T##N convert_##T##N##_sat##MODE(half##N _x) {             \
    float##N _wide = clops_widen(_x);                                      \
    return convert_##T##N##_sat##MODE(isnan(_wide) ? (float##N)0 : _wide); \
  }
#define CLOPS_TO_INTEGER(T, N) \
  CLOPS_ROUNDING_MODES(CLOPS_FROM_HALF, T, N) CLOPS_ROUNDING_MODES(CLOPS_FROM_HALF_SATURATED, T, N)
CLOPS_ALL_WIDTHS(CLOPS_TO_INTEGER, char)
CLOPS_ALL_WIDTHS(CLOPS_TO_INTEGER, uchar)
CLOPS_ALL_WIDTHS(CLOPS_TO_INTEGER, short)
CLOPS_ALL_WIDTHS(CLOPS_TO_INTEGER, ushort)
CLOPS_ALL_WIDTHS(CLOPS_TO_INTEGER, int)
CLOPS_ALL_WIDTHS(CLOPS_TO_INTEGER, uint)
CLOPS_ALL_WIDTHS(CLOPS_TO_INTEGER, long)
CLOPS_ALL_WIDTHS(CLOPS_TO_INTEGER, ulong)

#define CLOPS_WIDENED(T, N, MODE) \
  CLOPS_OVERLOAD T##N convert_##T##N##MODE(half##N _x) { return convert_##T##N(clops_widen(_x)); }
#define CLOPS_TO_REAL(T, N) CLOPS_ROUNDING_MODES(CLOPS_WIDENED, T, N)
CLOPS_ALL_WIDTHS(CLOPS_TO_REAL, float)
#ifdef cl_khr_fp64
CLOPS_ALL_WIDTHS(CLOPS_TO_REAL, double)
#endif

// From float to half. A directed mode takes the nearest half, and moves one step if that lies on the wrong side.
#define CLOPS_FLOAT_TO_HALF(N)                                                           \
  CLOPS_OVERLOAD half##N convert_half##N(float##N _x) { return clops_narrow(_x); }       \
  CLOPS_OVERLOAD half##N convert_half##N##_rte(float##N _x) { return clops_narrow(_x); } \
  CLOPS_DIRECTED(N, _rtz, fabs(_nearest) > fabs(_x))                                     \
  CLOPS_DIRECTED(N, _rtp, _nearest < _x)                                                 \
  CLOPS_DIRECTED(N, _rtn, _nearest > _x)
#define CLOPS_DIRECTED(N, MODE, WRONG_SIDE)                                      \
  CLOPS_OVERLOAD half##N convert_half##N##MODE(float##N _x) {                    \
    half##N _rounded = clops_narrow(_x);                                         \
    float##N _nearest = clops_widen(_rounded);                                   \
    int##N _bits = convert_int##N(CLOPS_BITS(N, _rounded));                      \
    int##N _stepped = fabs(_nearest) > fabs(_x) ? _bits - 1 : _bits + 1;         \
    return CLOPS_FROM_BITS(N, convert_ushort##N(WRONG_SIDE ? _stepped : _bits)); \
  }

// An integer can pass through float: one that float must round is far past the largest half.
#define CLOPS_INTEGER_TO_HALF(T, N, MODE) \
  CLOPS_OVERLOAD half##N convert_half##N##MODE(T##N _x) { return convert_half##N##MODE(convert_float##N(_x)); }

#ifdef cl_khr_fp64
#define CLOPS_DOUBLE_TO_HALF(T, N, MODE)                                                            \
  CLOPS_OVERLOAD half##N convert_half##N##MODE(double##N _x) {                                      \
    float##N _nearest = convert_float##N(_x);                                                       \
    double##N _size = fabs(convert_double##N(_nearest));                                            \
    int##N _nearer = convert_int##N(_size < fabs(_x)), _farther = convert_int##N(_size > fabs(_x)); \
    return convert_half##N##MODE(clops_round_to_odd(_nearest, _nearer, _farther));                  \
  }
#else
#define CLOPS_DOUBLE_TO_HALF(T, N, MODE)
#endif

#define CLOPS_HALF_TO_HALF(T, N, MODE) \
  CLOPS_OVERLOAD half##N convert_half##N##MODE(half##N _x) { return _x; }

#define CLOPS_TO_HALF(T, N)                              \
  CLOPS_FLOAT_TO_HALF(N)                                 \
  CLOPS_ROUNDING_MODES(CLOPS_INTEGER_TO_HALF, char, N)   \
  CLOPS_ROUNDING_MODES(CLOPS_INTEGER_TO_HALF, uchar, N)  \
  CLOPS_ROUNDING_MODES(CLOPS_INTEGER_TO_HALF, short, N)  \
  CLOPS_ROUNDING_MODES(CLOPS_INTEGER_TO_HALF, ushort, N) \
  CLOPS_ROUNDING_MODES(CLOPS_INTEGER_TO_HALF, int, N)    \
  CLOPS_ROUNDING_MODES(CLOPS_INTEGER_TO_HALF, uint, N)   \
  CLOPS_ROUNDING_MODES(CLOPS_INTEGER_TO_HALF, long, N)   \
  CLOPS_ROUNDING_MODES(CLOPS_INTEGER_TO_HALF, ulong, N)  \
  CLOPS_ROUNDING_MODES(CLOPS_DOUBLE_TO_HALF, double, N)  \
  CLOPS_ROUNDING_MODES(CLOPS_HALF_TO_HALF, half, N)
CLOPS_ALL_WIDTHS(CLOPS_TO_HALF, half)

// ---- Picking lanes and bits, through the driver's functions for ushort ----

#define CLOPS_SELECT(F, N) CLOPS_SELECT_BY(F, N, short##N) CLOPS_SELECT_BY(F, N, ushort##N)
#define CLOPS_SELECT_BY(F, N, MASK)                                            \
  CLOPS_OVERLOAD half##N F(half##N _x, half##N _y, MASK _mask) {               \
    return CLOPS_FROM_BITS(N, F(CLOPS_BITS(N, _x), CLOPS_BITS(N, _y), _mask)); \
  }
CLOPS_ALL_WIDTHS(CLOPS_SELECT, select)

#define CLOPS_BITSELECT(F, N)                                                                 \
  CLOPS_OVERLOAD half##N F(half##N _x, half##N _y, half##N _mask) {                           \
    return CLOPS_FROM_BITS(N, F(CLOPS_BITS(N, _x), CLOPS_BITS(N, _y), CLOPS_BITS(N, _mask))); \
  }
CLOPS_ALL_WIDTHS(CLOPS_BITSELECT, bitselect)

// A shuffle takes N lanes from vectors of any width M.
#define CLOPS_SOURCE_WIDTHS(FORM, F, N) FORM(F, N, 2) FORM(F, N, 4) FORM(F, N, 8) FORM(F, N, 16)
#define CLOPS_SHUFFLE(F, N) CLOPS_SOURCE_WIDTHS(CLOPS_SHUFFLE_FROM, F, N)
#define CLOPS_SHUFFLE_FROM(F, N, M) \
  CLOPS_OVERLOAD half##N F(half##M _x, ushort##N _lanes) { return CLOPS_FROM_BITS(N, F(CLOPS_BITS(M, _x), _lanes)); }
#define CLOPS_SHUFFLE2(F, N) CLOPS_SOURCE_WIDTHS(CLOPS_SHUFFLE2_FROM, F, N)
#define CLOPS_SHUFFLE2_FROM(F, N, M)                                            \
  CLOPS_OVERLOAD half##N F(half##M _x, half##M _y, ushort##N _lanes) {          \
    return CLOPS_FROM_BITS(N, F(CLOPS_BITS(M, _x), CLOPS_BITS(M, _y), _lanes)); \
  }
CLOPS_POWERS_OF_2(CLOPS_SHUFFLE, shuffle)
CLOPS_POWERS_OF_2(CLOPS_SHUFFLE2, shuffle2)

// ---- Loads and stores ----
// They go lane by lane. Through a ushort pointer, the optimiser could assume that they touch no half.

#define CLOPS_VLOAD(F, N) CLOPS_WRITABLE_SPACES(CLOPS_VLOAD_IN, F, N) CLOPS_VLOAD_IN(F, N, __constant)
#define CLOPS_VLOAD_IN(F, N, SPACE)                                                                   \
  CLOPS_OVERLOAD half##N vload##N(size_t _offset, const SPACE half *_from) {                          \
    half##N _x = 0;                                                                                   \
    _Pragma("unroll") for (int _lane = 0; _lane < N; _lane++) _x[_lane] = _from[_offset * N + _lane]; \
    return _x;                                                                                        \
  }
CLOPS_VECTORS(CLOPS_VLOAD, vload)

#define CLOPS_STORE_LANES(F, N, SPACE, STRIDE)                                                           \
  CLOPS_OVERLOAD void F(half##N _x, size_t _offset, SPACE half *_to) {                                   \
    _Pragma("unroll") for (int _lane = 0; _lane < N; _lane++) _to[_offset * STRIDE + _lane] = _x[_lane]; \
  }
#define CLOPS_PACKED_IN(F, N, SPACE) CLOPS_STORE_LANES(F, N, SPACE, N)
#define CLOPS_VSTORE(F, N) CLOPS_WRITABLE_SPACES(CLOPS_PACKED_IN, vstore##N, N)
CLOPS_VECTORS(CLOPS_VSTORE, vstore)

// vstore_half is meant for floats. Given halves it has nothing to round, so every mode is a plain store.
#ifdef __NV_CL_C_VERSION  // There the name without a mode is a macro for _rte.
#define CLOPS_STORE_MODES(FORM, T, N) CLOPS_NAMED_MODES(FORM, T, N)
#else
#define CLOPS_STORE_MODES(FORM, T, N) CLOPS_ROUNDING_MODES(FORM, T, N)
#endif
#define CLOPS_SCALAR_IN(F, N, SPACE) \
  CLOPS_OVERLOAD void F(half _x, size_t _offset, SPACE half *_to) { _to[_offset] = _x; }
#define CLOPS_ALIGNED_IN(F, N, SPACE) CLOPS_STORE_LANES(F, N, SPACE, vec_step(half##N))
#define CLOPS_STORE_HALF(FORM, N, MODE) CLOPS_DRIVER_SPACES(FORM, vstore_half##N##MODE, N)
#define CLOPS_STOREA_HALF(FORM, N, MODE) CLOPS_DRIVER_SPACES(FORM, vstorea_half##N##MODE, N)
#define CLOPS_VSTORE_ONE_HALF(F, N) CLOPS_STORE_MODES(CLOPS_STORE_HALF, CLOPS_SCALAR_IN, N)
#define CLOPS_VSTORE_HALF(F, N) CLOPS_STORE_MODES(CLOPS_STORE_HALF, CLOPS_PACKED_IN, N)
#define CLOPS_VSTOREA_HALF(F, N) CLOPS_STORE_MODES(CLOPS_STOREA_HALF, CLOPS_ALIGNED_IN, N)
CLOPS_SCALAR(CLOPS_VSTORE_ONE_HALF, vstore_half)
CLOPS_VECTORS(CLOPS_VSTORE_HALF, vstore_half)
CLOPS_VECTORS(CLOPS_VSTOREA_HALF, vstorea_half)

// ---- Copies between global and local memory, through the driver's functions for ushort ----

#define CLOPS_COPY(F, N) CLOPS_COPY_BETWEEN(F, N, __local, __global) CLOPS_COPY_BETWEEN(F, N, __global, __local)
#define CLOPS_COPY_BETWEEN(F, N, TO, FROM)                                                              \
  CLOPS_OVERLOAD event_t F(TO half##N *_to, const FROM half##N *_from, size_t _count, event_t _event) { \
    return F((TO ushort##N *)_to, (const FROM ushort##N *)_from, _count, _event);                       \
  }
CLOPS_ALL_WIDTHS(CLOPS_COPY, async_work_group_copy)

#define CLOPS_STRIDED(F, N) \
  CLOPS_STRIDED_BETWEEN(F, N, __local, __global) CLOPS_STRIDED_BETWEEN(F, N, __global, __local)
#define CLOPS_STRIDED_BETWEEN(F, N, TO, FROM)                                                                         \
  CLOPS_OVERLOAD event_t F(TO half##N *_to, const FROM half##N *_from, size_t _count, size_t _step, event_t _event) { \
    return F((TO ushort##N *)_to, (const FROM ushort##N *)_from, _count, _step, _event);                              \
  }
CLOPS_ALL_WIDTHS(CLOPS_STRIDED, async_work_group_strided_copy)

#define CLOPS_PREFETCH(F, N) \
  CLOPS_OVERLOAD void F(const __global half##N *_from, size_t _count) { F((const __global ushort##N *)_from, _count); }
CLOPS_ALL_WIDTHS(CLOPS_PREFETCH, prefetch)

// ---- Images, through read_imagef and write_imagef. Here N is the width of the coordinates. ----

#define CLOPS_IMAGES(FAMILY, F) \
  FAMILY(F, , image1d_t) FAMILY(F, 2, image1d_array_t) FAMILY(F, 2, image2d_t) FAMILY(F, 4, image2d_array_t)
#define CLOPS_IMAGE_1D_BUFFER(FAMILY, F) FAMILY(F, , image1d_buffer_t)
#define CLOPS_IMAGE_3D(FAMILY, F) FAMILY(F, 4, image3d_t)

#ifdef __opencl_c_read_write_images
#define CLOPS_ACCESS(FORM, F, N, IMAGE, ONLY) FORM(F, N, ONLY IMAGE) FORM(F, N, __read_write IMAGE)
#else
#define CLOPS_ACCESS(FORM, F, N, IMAGE, ONLY) FORM(F, N, ONLY IMAGE)
#endif

#define CLOPS_SAMPLE(F, N, IMAGE) CLOPS_SAMPLE_AT(F, int##N, IMAGE) CLOPS_SAMPLE_AT(F, float##N, IMAGE)
#define CLOPS_SAMPLE_AT(F, COORDINATES, IMAGE)                                            \
  CLOPS_OVERLOAD half4 F(__read_only IMAGE _image, sampler_t _sampler, COORDINATES _at) { \
    return clops_narrow(read_imagef(_image, _sampler, _at));                              \
  }
CLOPS_IMAGES(CLOPS_SAMPLE, read_imageh)
CLOPS_IMAGE_3D(CLOPS_SAMPLE, read_imageh)

#define CLOPS_READ(F, N, IMAGE) CLOPS_ACCESS(CLOPS_READ_FROM, F, N, IMAGE, __read_only)
#define CLOPS_READ_FROM(F, N, IMAGE) \
  CLOPS_OVERLOAD half4 F(IMAGE _image, int##N _at) { return clops_narrow(read_imagef(_image, _at)); }
CLOPS_IMAGES(CLOPS_READ, read_imageh)
CLOPS_IMAGE_1D_BUFFER(CLOPS_READ, read_imageh)
CLOPS_IMAGE_3D(CLOPS_READ, read_imageh)

// Some drivers truncate what they write to a half image. That does no harm to a value that is a half already.
#define CLOPS_WRITE(F, N, IMAGE) CLOPS_ACCESS(CLOPS_WRITE_TO, F, N, IMAGE, __write_only)
#define CLOPS_WRITE_TO(F, N, IMAGE) \
  CLOPS_OVERLOAD void F(IMAGE _image, int##N _at, half4 _texel) { write_imagef(_image, _at, clops_widen(_texel)); }
CLOPS_IMAGES(CLOPS_WRITE, write_imageh)
CLOPS_IMAGE_1D_BUFFER(CLOPS_WRITE, write_imageh)
#ifdef cl_khr_3d_image_writes
#pragma OPENCL EXTENSION cl_khr_3d_image_writes : enable
CLOPS_IMAGE_3D(CLOPS_WRITE, write_imageh)
#endif
