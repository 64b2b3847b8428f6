// Real half arithmetic for a user's kernel, on a device that does not list cl_khr_fp16.
//
// The compilers of PoCL and NVIDIA can compute in half, but lack the extension's built-in functions. This file has the
// types, the constants and what the functions share. half_math.h and half_data.h have the functions, as further
// overloads beside the driver's own. kernels/real_half.py puts them and half_x86.h before the user's text,
// and adds as_<type>.
//
// A family is a macro that defines the function F for the width N, which is empty for a scalar. A line such as
// CLOPS_ALL_WIDTHS(CLOPS_UNARY, exp) applies it, and is left out unless the user's file calls that function. So a
// family may use this file and the driver's functions, but no half function from another line.
//
// Variables start with an underscore, so that a build option such as -Dx=1 does not replace them.

// "begin" makes the compiler accept an extension that the device does not list.
#pragma OPENCL EXTENSION cl_khr_fp16 : begin
#pragma OPENCL EXTENSION cl_khr_fp16 : end
#pragma OPENCL EXTENSION cl_khr_fp16 : enable

// Some drivers have the types and the constants already.
#pragma clang diagnostic push
#pragma clang diagnostic ignored "-Wtypedef-redefinition"
#pragma clang diagnostic ignored "-Wmacro-redefined"

typedef half half2 __attribute__((ext_vector_type(2)));
typedef half half3 __attribute__((ext_vector_type(3)));
typedef half half4 __attribute__((ext_vector_type(4)));
typedef half half8 __attribute__((ext_vector_type(8)));
typedef half half16 __attribute__((ext_vector_type(16)));

#define HALF_DIG 3
#define HALF_MANT_DIG 11
#define HALF_MAX_10_EXP +4
#define HALF_MAX_EXP +16
#define HALF_MIN_10_EXP -4
#define HALF_MIN_EXP -13
#define HALF_RADIX 2
#define HALF_MAX 0x1.ffcp15h
#define HALF_MIN 0x1.0p-14h
#define HALF_EPSILON 0x1.0p-10h

#define M_E_H 2.7182818h
#define M_LOG2E_H 1.4426950h
#define M_LOG10E_H 0.4342945h
#define M_LN2_H 0.6931472h
#define M_LN10_H 2.3025851h
#define M_PI_H 3.1415927h
#define M_PI_2_H 1.5707963h
#define M_PI_4_H 0.7853982h
#define M_1_PI_H 0.3183099h
#define M_2_PI_H 0.6366198h
#define M_2_SQRTPI_H 1.1283792h
#define M_SQRT2_H 1.4142136h
#define M_SQRT1_2_H 0.7071068h

#pragma clang diagnostic pop

// These functions pass vectors of 16 floats. On a CPU with narrower registers the compiler warns of that, though it
// concerns only calls into code built for another CPU, and -Werror would refuse a right kernel.
#if __has_warning("-Wpsabi")
#pragma clang diagnostic ignored "-Wpsabi"
#endif

#define CLOPS_OVERLOAD static inline __attribute__((overloadable))

// The sets of widths that a family can be applied to.
#define CLOPS_SCALAR(FAMILY, F) FAMILY(F, )
#define CLOPS_VECTORS(FAMILY, F) FAMILY(F, 2) FAMILY(F, 3) FAMILY(F, 4) FAMILY(F, 8) FAMILY(F, 16)
#define CLOPS_ALL_WIDTHS(FAMILY, F) FAMILY(F, ) CLOPS_VECTORS(FAMILY, F)
#define CLOPS_UP_TO_4(FAMILY, F) FAMILY(F, ) FAMILY(F, 2) FAMILY(F, 3) FAMILY(F, 4)
#define CLOPS_3_AND_4(FAMILY, F) FAMILY(F, 3) FAMILY(F, 4)
#define CLOPS_POWERS_OF_2(FAMILY, F) FAMILY(F, 2) FAMILY(F, 4) FAMILY(F, 8) FAMILY(F, 16)

// Defines a function that writes through a pointer, for each address space. A pointer that names no space is private
// or generic, as the language version has it.
#define CLOPS_WRITABLE_SPACES(FORM, F, N) FORM(F, N, __global) FORM(F, N, __local) FORM(F, N, )

// The same, where the driver's float function takes the same pointer. Then the spaces must be the driver's: a call is
// ambiguous if one overload fits its value better, and another its pointer.
#if defined(__opencl_c_generic_address_space) && !defined(__opencl_c_named_address_space_builtins)
#define CLOPS_DRIVER_SPACES(FORM, F, N) FORM(F, N, )
#elif defined(__NV_CL_C_VERSION) && __OPENCL_C_VERSION__ >= 200
#define CLOPS_DRIVER_SPACES(FORM, F, N) CLOPS_WRITABLE_SPACES(FORM, F, N) FORM(F, N, __private)
#else
#define CLOPS_DRIVER_SPACES(FORM, F, N) CLOPS_WRITABLE_SPACES(FORM, F, N)
#endif

#define CLOPS_BITS(N, HALVES) __builtin_astype((HALVES), ushort##N)
#define CLOPS_FROM_BITS(N, BITS) __builtin_astype((ushort##N)(BITS), half##N)

// clops_widen is exact, and clops_narrow rounds to nearest even. A mask is what comparing halves gives.
CLOPS_OVERLOAD float clops_widen(half _x) { return _x; }
CLOPS_OVERLOAD half clops_narrow(float _x) { return (half)_x; }
typedef int clops_mask;
#define CLOPS_VECTOR_BASICS(N)                                                                      \
  CLOPS_OVERLOAD float##N clops_widen(half##N _x) { return __builtin_convertvector(_x, float##N); } \
  CLOPS_OVERLOAD half##N clops_narrow(float##N _x) { return __builtin_convertvector(_x, half##N); } \
  typedef short##N clops_mask##N;
CLOPS_VECTOR_BASICS(2) CLOPS_VECTOR_BASICS(3) CLOPS_VECTOR_BASICS(4) CLOPS_VECTOR_BASICS(8) CLOPS_VECTOR_BASICS(16)

// Prevents double rounding when a value passes through float on its way to half. An inexact float is replaced by the
// exact value's neighbour whose last bit is odd, which is never a half nor midway between two.
// The masks say where the float is nearer to zero than the exact value, and where it is farther.
#define CLOPS_ROUND_TO_ODD(N)                                                                \
  CLOPS_OVERLOAD float##N clops_round_to_odd(float##N _x, int##N _nearer, int##N _farther) { \
    int##N _truncated = __builtin_astype(_x, int##N) - (_farther & 1);                       \
    return __builtin_astype(_truncated | ((_nearer | _farther) & 1), float##N);              \
  }
CLOPS_ROUND_TO_ODD() CLOPS_ROUND_TO_ODD(2) CLOPS_ROUND_TO_ODD(3)
CLOPS_ROUND_TO_ODD(4) CLOPS_ROUND_TO_ODD(8) CLOPS_ROUND_TO_ODD(16)
