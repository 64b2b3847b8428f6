// The math, common, geometric and relational functions of cl_khr_fp16. half.h says how this file is used.
// Unless a comment says otherwise, a function widens its arguments, calls the float function, and rounds once.

// ---- Functions of one, two or three halves ----

#define CLOPS_UNARY(F, N) \
  CLOPS_OVERLOAD half##N F(half##N _x) { return clops_narrow(F(clops_widen(_x))); }
CLOPS_ALL_WIDTHS(CLOPS_UNARY, acos)
CLOPS_ALL_WIDTHS(CLOPS_UNARY, acosh)
CLOPS_ALL_WIDTHS(CLOPS_UNARY, acospi)
CLOPS_ALL_WIDTHS(CLOPS_UNARY, asin)
CLOPS_ALL_WIDTHS(CLOPS_UNARY, asinh)
CLOPS_ALL_WIDTHS(CLOPS_UNARY, asinpi)
CLOPS_ALL_WIDTHS(CLOPS_UNARY, atan)
CLOPS_ALL_WIDTHS(CLOPS_UNARY, atanh)
CLOPS_ALL_WIDTHS(CLOPS_UNARY, atanpi)
CLOPS_ALL_WIDTHS(CLOPS_UNARY, cbrt)
CLOPS_ALL_WIDTHS(CLOPS_UNARY, ceil)
CLOPS_ALL_WIDTHS(CLOPS_UNARY, cos)
CLOPS_ALL_WIDTHS(CLOPS_UNARY, cosh)
CLOPS_ALL_WIDTHS(CLOPS_UNARY, cospi)
CLOPS_ALL_WIDTHS(CLOPS_UNARY, degrees)
CLOPS_ALL_WIDTHS(CLOPS_UNARY, erf)
CLOPS_ALL_WIDTHS(CLOPS_UNARY, erfc)
CLOPS_ALL_WIDTHS(CLOPS_UNARY, exp)
CLOPS_ALL_WIDTHS(CLOPS_UNARY, exp10)
CLOPS_ALL_WIDTHS(CLOPS_UNARY, exp2)
CLOPS_ALL_WIDTHS(CLOPS_UNARY, expm1)
CLOPS_ALL_WIDTHS(CLOPS_UNARY, fabs)
CLOPS_ALL_WIDTHS(CLOPS_UNARY, floor)
CLOPS_ALL_WIDTHS(CLOPS_UNARY, lgamma)
CLOPS_ALL_WIDTHS(CLOPS_UNARY, log)
CLOPS_ALL_WIDTHS(CLOPS_UNARY, log10)
CLOPS_ALL_WIDTHS(CLOPS_UNARY, log1p)
CLOPS_ALL_WIDTHS(CLOPS_UNARY, log2)
CLOPS_ALL_WIDTHS(CLOPS_UNARY, logb)
CLOPS_ALL_WIDTHS(CLOPS_UNARY, radians)
CLOPS_ALL_WIDTHS(CLOPS_UNARY, rint)
CLOPS_ALL_WIDTHS(CLOPS_UNARY, round)
CLOPS_ALL_WIDTHS(CLOPS_UNARY, rsqrt)
CLOPS_ALL_WIDTHS(CLOPS_UNARY, sin)
CLOPS_ALL_WIDTHS(CLOPS_UNARY, sinh)
CLOPS_ALL_WIDTHS(CLOPS_UNARY, sinpi)
CLOPS_ALL_WIDTHS(CLOPS_UNARY, sqrt)
CLOPS_ALL_WIDTHS(CLOPS_UNARY, tan)
CLOPS_ALL_WIDTHS(CLOPS_UNARY, tanh)
CLOPS_ALL_WIDTHS(CLOPS_UNARY, tanpi)
CLOPS_ALL_WIDTHS(CLOPS_UNARY, tgamma)
CLOPS_ALL_WIDTHS(CLOPS_UNARY, trunc)

// A zero keeps its sign, which NVIDIA's float function loses.
#define CLOPS_SIGN(F, N)                                   \
  CLOPS_OVERLOAD half##N F(half##N _x) {                   \
    float##N _wide = clops_widen(_x);                      \
    return clops_narrow(_wide == 0.0f ? _wide : F(_wide)); \
  }
CLOPS_ALL_WIDTHS(CLOPS_SIGN, sign)

#define CLOPS_BINARY(F, N) \
  CLOPS_OVERLOAD half##N F(half##N _x, half##N _y) { return clops_narrow(F(clops_widen(_x), clops_widen(_y))); }
CLOPS_ALL_WIDTHS(CLOPS_BINARY, atan2)
CLOPS_ALL_WIDTHS(CLOPS_BINARY, atan2pi)
CLOPS_ALL_WIDTHS(CLOPS_BINARY, copysign)
CLOPS_ALL_WIDTHS(CLOPS_BINARY, fdim)
CLOPS_ALL_WIDTHS(CLOPS_BINARY, fmax)
CLOPS_ALL_WIDTHS(CLOPS_BINARY, fmin)
CLOPS_ALL_WIDTHS(CLOPS_BINARY, fmod)
CLOPS_ALL_WIDTHS(CLOPS_BINARY, hypot)
CLOPS_ALL_WIDTHS(CLOPS_BINARY, max)
CLOPS_ALL_WIDTHS(CLOPS_BINARY, maxmag)
CLOPS_ALL_WIDTHS(CLOPS_BINARY, min)
CLOPS_ALL_WIDTHS(CLOPS_BINARY, minmag)
CLOPS_ALL_WIDTHS(CLOPS_BINARY, pow)
CLOPS_ALL_WIDTHS(CLOPS_BINARY, powr)
CLOPS_ALL_WIDTHS(CLOPS_BINARY, remainder)
CLOPS_ALL_WIDTHS(CLOPS_BINARY, step)

#define CLOPS_TERNARY(F, N)                                                    \
  CLOPS_OVERLOAD half##N F(half##N _x, half##N _y, half##N _z) {               \
    return clops_narrow(F(clops_widen(_x), clops_widen(_y), clops_widen(_z))); \
  }
CLOPS_ALL_WIDTHS(CLOPS_TERNARY, clamp)
CLOPS_ALL_WIDTHS(CLOPS_TERNARY, mad)
CLOPS_ALL_WIDTHS(CLOPS_TERNARY, mix)
CLOPS_ALL_WIDTHS(CLOPS_TERNARY, smoothstep)

// fma must be correctly rounded. The product is exact in float, and Knuth's two-sum finds what the addition lost.
#define CLOPS_FMA(F, N)                                                                \
  CLOPS_OVERLOAD half##N F(half##N _x, half##N _y, half##N _z) {                       \
    float##N _product = clops_widen(_x) * clops_widen(_y), _addend = clops_widen(_z);  \
    float##N _sum = _product + _addend, _added = _sum - _product;                      \
    float##N _lost = (_product - (_sum - _added)) + (_addend - _added);                \
    float##N _outwards = _sum < 0.0f ? -_lost : _lost;                                 \
    return clops_narrow(clops_round_to_odd(_sum, _outwards > 0.0f, _outwards < 0.0f)); \
  }
CLOPS_ALL_WIDTHS(CLOPS_FMA, fma)

// The neighbouring half has the next higher bits away from zero, and the next lower ones towards it.
#define CLOPS_NEXTAFTER(F, N)                                                                     \
  CLOPS_OVERLOAD half##N F(half##N _x, half##N _y) {                                              \
    float##N _from = clops_widen(_x), _to = clops_widen(_y);                                      \
    half##N _outer = CLOPS_FROM_BITS(N, CLOPS_BITS(N, _x) + (ushort)1);                           \
    half##N _inner = CLOPS_FROM_BITS(N, CLOPS_BITS(N, _x) - (ushort)1);                           \
    float##N _next = (_from < _to) == (_from > 0.0f) ? clops_widen(_outer) : clops_widen(_inner); \
    _next = _from == 0.0f ? copysign((float##N)0x1p-24f, _to) : _next;                            \
    _next = _from == _to ? _to : _next;                                                           \
    return clops_narrow(isunordered(_from, _to) ? _from + _to : _next);                           \
  }
CLOPS_ALL_WIDTHS(CLOPS_NEXTAFTER, nextafter)

// ---- Functions that take or give integers ----

#define CLOPS_WITH_INTEGER(F, N) \
  CLOPS_OVERLOAD half##N F(half##N _x, int##N _n) { return clops_narrow(F(clops_widen(_x), _n)); }
CLOPS_ALL_WIDTHS(CLOPS_WITH_INTEGER, ldexp)
CLOPS_ALL_WIDTHS(CLOPS_WITH_INTEGER, pown)
CLOPS_ALL_WIDTHS(CLOPS_WITH_INTEGER, rootn)

#define CLOPS_ILOGB(F, N) \
  CLOPS_OVERLOAD int##N F(half##N _x) { return F(clops_widen(_x)); }
CLOPS_ALL_WIDTHS(CLOPS_ILOGB, ilogb)

#define CLOPS_NAN(F, N) \
  CLOPS_OVERLOAD half##N F(ushort##N _code) { return CLOPS_FROM_BITS(N, _code | (ushort)0x7e00); }
CLOPS_ALL_WIDTHS(CLOPS_NAN, nan)

// ---- Forms that mix vectors and scalars. Each repeats its scalars and calls the form above. ----

#define CLOPS_VECTOR_SCALAR(F, N) \
  CLOPS_OVERLOAD half##N F(half##N _x, half _y) { return F(_x, (half##N)_y); }
CLOPS_VECTORS(CLOPS_VECTOR_SCALAR, fmax)
CLOPS_VECTORS(CLOPS_VECTOR_SCALAR, fmin)
CLOPS_VECTORS(CLOPS_VECTOR_SCALAR, max)
CLOPS_VECTORS(CLOPS_VECTOR_SCALAR, min)

#define CLOPS_VECTOR_INTEGER(F, N) \
  CLOPS_OVERLOAD half##N F(half##N _x, int _n) { return F(_x, (int##N)_n); }
CLOPS_VECTORS(CLOPS_VECTOR_INTEGER, ldexp)

#define CLOPS_SCALAR_VECTOR(F, N) \
  CLOPS_OVERLOAD half##N F(half _x, half##N _y) { return F((half##N)_x, _y); }
CLOPS_VECTORS(CLOPS_SCALAR_VECTOR, step)

#define CLOPS_VECTOR_SCALAR_SCALAR(F, N) \
  CLOPS_OVERLOAD half##N F(half##N _x, half _y, half _z) { return F(_x, (half##N)_y, (half##N)_z); }
CLOPS_VECTORS(CLOPS_VECTOR_SCALAR_SCALAR, clamp)

#define CLOPS_VECTOR_VECTOR_SCALAR(F, N) \
  CLOPS_OVERLOAD half##N F(half##N _x, half##N _y, half _z) { return F(_x, _y, (half##N)_z); }
CLOPS_VECTORS(CLOPS_VECTOR_VECTOR_SCALAR, mix)

#define CLOPS_SCALAR_SCALAR_VECTOR(F, N) \
  CLOPS_OVERLOAD half##N F(half _x, half _y, half##N _z) { return F((half##N)_x, (half##N)_y, _z); }
CLOPS_VECTORS(CLOPS_SCALAR_SCALAR_VECTOR, smoothstep)

// ---- Functions that give a second result through a pointer ----

#define CLOPS_SECOND_HALF(F, N) CLOPS_WRITABLE_SPACES(CLOPS_SECOND_HALF_IN, F, N)
#define CLOPS_SECOND_HALF_IN(F, N, SPACE)                     \
  CLOPS_OVERLOAD half##N F(half##N _x, SPACE half##N *_out) { \
    float##N _second, _first = F(clops_widen(_x), &_second);  \
    *_out = clops_narrow(_second);                            \
    return clops_narrow(_first);                              \
  }
CLOPS_ALL_WIDTHS(CLOPS_SECOND_HALF, modf)
CLOPS_ALL_WIDTHS(CLOPS_SECOND_HALF, sincos)

#define CLOPS_FREXP(F, N) CLOPS_DRIVER_SPACES(CLOPS_FREXP_IN, F, N)
#define CLOPS_FREXP_IN(F, N, SPACE)                          \
  CLOPS_OVERLOAD half##N F(half##N _x, SPACE int##N *_out) { \
    int##N _second;                                          \
    float##N _first = F(clops_widen(_x), &_second);          \
    *_out = _second;                                         \
    return clops_narrow(_first);                             \
  }
CLOPS_ALL_WIDTHS(CLOPS_FREXP, frexp)

// Gamma is negative where x is negative and its floor is odd. NVIDIA's float function gives 0 for a positive sign.
#define CLOPS_LGAMMA_R(F, N) CLOPS_DRIVER_SPACES(CLOPS_LGAMMA_R_IN, F, N)
#define CLOPS_LGAMMA_R_IN(F, N, SPACE)                                              \
  CLOPS_OVERLOAD half##N F(half##N _x, SPACE int##N *_out) {                        \
    float##N _wide = clops_widen(_x), _whole = floor(_wide);                        \
    int##N _sign = _wide < 0.0f ? 1 - 2 * (convert_int##N(_whole) & 1) : (int##N)1; \
    *_out = ((_wide <= 0.0f) & (_wide == _whole)) ? (int##N)0 : _sign;              \
    return clops_narrow(lgamma(_wide));                                             \
  }
CLOPS_ALL_WIDTHS(CLOPS_LGAMMA_R, lgamma_r)

// The fraction must not round up to 1, so it stops at the last half before that. Zeros and infinities keep their sign.
#define CLOPS_FRACT(F, N) CLOPS_WRITABLE_SPACES(CLOPS_FRACT_IN, F, N)
#define CLOPS_FRACT_IN(F, N, SPACE)                                                                        \
  CLOPS_OVERLOAD half##N F(half##N _x, SPACE half##N *_out) {                                              \
    float##N _wide = clops_widen(_x), _whole = floor(_wide), _largest = 0x1.ffcp-1f;                       \
    float##N _fraction = (isinf(_wide) | (_wide == 0.0f)) ? copysign((float##N)0, _wide) : _wide - _whole; \
    *_out = clops_narrow(_whole);                                                                          \
    return clops_narrow(_fraction > _largest ? _largest : _fraction);                                      \
  }
CLOPS_ALL_WIDTHS(CLOPS_FRACT, fract)

#define CLOPS_REMQUO(F, N) CLOPS_DRIVER_SPACES(CLOPS_REMQUO_IN, F, N)
#define CLOPS_REMQUO_IN(F, N, SPACE)                                       \
  CLOPS_OVERLOAD half##N F(half##N _x, half##N _y, SPACE int##N *_out) {   \
    int##N _quotient;                                                      \
    float##N _remainder = F(clops_widen(_x), clops_widen(_y), &_quotient); \
    *_out = _quotient;                                                     \
    return clops_narrow(_remainder);                                       \
  }
CLOPS_ALL_WIDTHS(CLOPS_REMQUO, remquo)

// ---- Geometric functions ----

#define CLOPS_VECTOR_TO_SCALAR(F, N) \
  CLOPS_OVERLOAD half F(half##N _x) { return clops_narrow(F(clops_widen(_x))); }
#define CLOPS_VECTORS_TO_SCALAR(F, N) \
  CLOPS_OVERLOAD half F(half##N _x, half##N _y) { return clops_narrow(F(clops_widen(_x), clops_widen(_y))); }
CLOPS_UP_TO_4(CLOPS_VECTOR_TO_SCALAR, length)
CLOPS_UP_TO_4(CLOPS_VECTORS_TO_SCALAR, distance)
CLOPS_UP_TO_4(CLOPS_VECTORS_TO_SCALAR, dot)
CLOPS_UP_TO_4(CLOPS_UNARY, normalize)
CLOPS_3_AND_4(CLOPS_BINARY, cross)

// ---- Relational functions. True is 1 for a scalar, and -1 in a vector of shorts. ----

#define CLOPS_COMPARISON(F, N)                                    \
  CLOPS_OVERLOAD clops_mask##N F(half##N _x, half##N _y) {        \
    return convert_short##N(F(clops_widen(_x), clops_widen(_y))); \
  }
CLOPS_ALL_WIDTHS(CLOPS_COMPARISON, isequal)
CLOPS_ALL_WIDTHS(CLOPS_COMPARISON, isgreater)
CLOPS_ALL_WIDTHS(CLOPS_COMPARISON, isgreaterequal)
CLOPS_ALL_WIDTHS(CLOPS_COMPARISON, isless)
CLOPS_ALL_WIDTHS(CLOPS_COMPARISON, islessequal)
CLOPS_ALL_WIDTHS(CLOPS_COMPARISON, islessgreater)
CLOPS_ALL_WIDTHS(CLOPS_COMPARISON, isnotequal)
CLOPS_ALL_WIDTHS(CLOPS_COMPARISON, isordered)
CLOPS_ALL_WIDTHS(CLOPS_COMPARISON, isunordered)

#define CLOPS_CLASSIFICATION(F, N) \
  CLOPS_OVERLOAD clops_mask##N F(half##N _x) { return convert_short##N(F(clops_widen(_x))); }
CLOPS_ALL_WIDTHS(CLOPS_CLASSIFICATION, isfinite)
CLOPS_ALL_WIDTHS(CLOPS_CLASSIFICATION, isinf)
CLOPS_ALL_WIDTHS(CLOPS_CLASSIFICATION, isnan)

// These two read the bits: a subnormal half is a normal float, and widening may lose the sign of a NaN.
#define CLOPS_ISNORMAL(F, N)                                         \
  CLOPS_OVERLOAD clops_mask##N F(half##N _x) {                       \
    ushort##N _exponent = CLOPS_BITS(N, _x) & (ushort)0x7c00;        \
    return (_exponent != (ushort)0) & (_exponent != (ushort)0x7c00); \
  }
#define CLOPS_SIGNBIT(F, N) \
  CLOPS_OVERLOAD clops_mask##N F(half##N _x) { return CLOPS_BITS(N, _x) >= (ushort)0x8000; }
CLOPS_ALL_WIDTHS(CLOPS_ISNORMAL, isnormal)
CLOPS_ALL_WIDTHS(CLOPS_SIGNBIT, signbit)

// ---- Functions across a sub-group, where the driver has them for floats ----

#if defined(cl_khr_subgroups) || defined(cl_intel_subgroups) || defined(__opencl_c_subgroups)
#define CLOPS_BROADCAST(F, N) \
  CLOPS_OVERLOAD half F(half _x, uint _lane) { return clops_narrow(F(clops_widen(_x), _lane)); }
CLOPS_SCALAR(CLOPS_BROADCAST, sub_group_broadcast)
CLOPS_SCALAR(CLOPS_UNARY, sub_group_reduce_add)
CLOPS_SCALAR(CLOPS_UNARY, sub_group_reduce_max)
CLOPS_SCALAR(CLOPS_UNARY, sub_group_reduce_min)
CLOPS_SCALAR(CLOPS_UNARY, sub_group_scan_exclusive_add)
CLOPS_SCALAR(CLOPS_UNARY, sub_group_scan_exclusive_max)
CLOPS_SCALAR(CLOPS_UNARY, sub_group_scan_exclusive_min)
CLOPS_SCALAR(CLOPS_UNARY, sub_group_scan_inclusive_add)
CLOPS_SCALAR(CLOPS_UNARY, sub_group_scan_inclusive_max)
CLOPS_SCALAR(CLOPS_UNARY, sub_group_scan_inclusive_min)
#endif
#ifdef cl_khr_subgroup_shuffle
CLOPS_SCALAR(CLOPS_BROADCAST, sub_group_shuffle)
CLOPS_SCALAR(CLOPS_BROADCAST, sub_group_shuffle_xor)
#endif
#ifdef cl_intel_subgroups
#define CLOPS_SHIFT(F, N) \
  CLOPS_OVERLOAD half F(half _x, half _y, uint _by) { return clops_narrow(F(clops_widen(_x), clops_widen(_y), _by)); }
CLOPS_SCALAR(CLOPS_BROADCAST, intel_sub_group_shuffle)
CLOPS_SCALAR(CLOPS_BROADCAST, intel_sub_group_shuffle_xor)
CLOPS_SCALAR(CLOPS_SHIFT, intel_sub_group_shuffle_down)
CLOPS_SCALAR(CLOPS_SHIFT, intel_sub_group_shuffle_up)
#endif

// ---- The native_ functions ----
// They have no half form, so a half argument becomes a float. NVIDIA's double forms would make that ambiguous.

#ifdef __NV_CL_C_VERSION
#define native_cos(x) native_cos((x) * 1.0f)
#define native_exp(x) native_exp((x) * 1.0f)
#define native_exp10(x) native_exp10((x) * 1.0f)
#define native_exp2(x) native_exp2((x) * 1.0f)
#define native_log(x) native_log((x) * 1.0f)
#define native_log10(x) native_log10((x) * 1.0f)
#define native_log2(x) native_log2((x) * 1.0f)
#define native_recip(x) native_recip((x) * 1.0f)
#define native_rsqrt(x) native_rsqrt((x) * 1.0f)
#define native_sin(x) native_sin((x) * 1.0f)
#define native_sqrt(x) native_sqrt((x) * 1.0f)
#define native_tan(x) native_tan((x) * 1.0f)
#define native_divide(x, y) native_divide((x) * 1.0f, (y) * 1.0f)
#define native_powr(x, y) native_powr((x) * 1.0f, (y) * 1.0f)
#endif
