// The types and constants of OpenCL C, for Clang to read a user's kernel with. No driver sees this file.
// Clang declares the built-in functions by itself, but the libclang package comes without its headers.

// Clang declares some of those functions only under these macros.
#define __opencl_c_named_address_space_builtins 1
#if defined(cl_khr_subgroups) || defined(cl_intel_subgroups) || defined(__opencl_c_subgroups)
#define __opencl_subgroup_builtins 1
#endif
#if __OPENCL_C_VERSION__ == 200
#define __opencl_c_atomic_order_acq_rel 1
#define __opencl_c_atomic_order_seq_cst 1
#define __opencl_c_atomic_scope_all_devices 1
#define __opencl_c_atomic_scope_device 1
#define __opencl_c_device_enqueue 1
#define __opencl_c_generic_address_space 1
#define __opencl_c_images 1
#define __opencl_c_pipes 1
#define __opencl_c_read_write_images 1
#define __opencl_c_work_group_collective_functions 1
#endif

typedef unsigned char uchar;
typedef unsigned short ushort;
typedef unsigned int uint;
typedef unsigned long ulong;
typedef __SIZE_TYPE__ size_t;
typedef __PTRDIFF_TYPE__ ptrdiff_t;
typedef __INTPTR_TYPE__ intptr_t;
typedef __UINTPTR_TYPE__ uintptr_t;

#define CLOPS_VECTOR(T, N) typedef T T##N __attribute__((ext_vector_type(N)));
#define CLOPS_TYPE(T) CLOPS_VECTOR(T, 2) CLOPS_VECTOR(T, 3) CLOPS_VECTOR(T, 4) CLOPS_VECTOR(T, 8) CLOPS_VECTOR(T, 16)

CLOPS_TYPE(char) CLOPS_TYPE(uchar) CLOPS_TYPE(short) CLOPS_TYPE(ushort)
CLOPS_TYPE(int) CLOPS_TYPE(uint) CLOPS_TYPE(long) CLOPS_TYPE(ulong) CLOPS_TYPE(float)
int printf(__constant const char *format, ...);

#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
CLOPS_TYPE(double)
#endif

#ifdef cl_khr_fp16
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
CLOPS_TYPE(half)
#define HALF_MAX 65504.0h
#define HALF_MIN 0x1p-14h
#define HALF_EPSILON 0x1p-10h
enum { HALF_DIG = 3, HALF_MANT_DIG = 11, HALF_RADIX = 2 };
enum { HALF_MAX_10_EXP = 4, HALF_MAX_EXP = 16, HALF_MIN_10_EXP = -4, HALF_MIN_EXP = -13 };
__constant half M_E_H = 1, M_LOG2E_H = 1, M_LOG10E_H = 1, M_LN2_H = 1, M_LN10_H = 1, M_PI_H = 1, M_PI_2_H = 1,
  M_PI_4_H = 1, M_1_PI_H = 1, M_2_PI_H = 1, M_2_SQRTPI_H = 1, M_SQRT2_H = 1, M_SQRT1_2_H = 1;
#endif

#define NULL ((void *)0)
#define __kernel_exec(N, T) __kernel __attribute__((work_group_size_hint(N, 1, 1))) __attribute__((vec_type_hint(T)))
#define kernel_exec __kernel_exec

#define CHAR_BIT 8
#define CHAR_MAX 127
#define CHAR_MIN (-128)
#define SCHAR_MAX 127
#define SCHAR_MIN (-128)
#define UCHAR_MAX 255
#define SHRT_MAX 32767
#define SHRT_MIN (-32768)
#define USHRT_MAX 65535
#define INT_MAX 2147483647
#define INT_MIN (-INT_MAX - 1)
#define UINT_MAX 0xffffffffU
#define LONG_MAX 0x7fffffffffffffffL
#define LONG_MIN (-LONG_MAX - 1)
#define ULONG_MAX 0xffffffffffffffffUL

#define FLT_MAX __FLT_MAX__
#define FLT_MIN __FLT_MIN__
#define FLT_EPSILON __FLT_EPSILON__
#define DBL_MAX __DBL_MAX__
#define DBL_MIN __DBL_MIN__
#define DBL_EPSILON __DBL_EPSILON__
#define MAXFLOAT FLT_MAX
#define INFINITY __builtin_inff()
#define HUGE_VALF INFINITY
#define HUGE_VAL __builtin_inf()
#define NAN __builtin_nanf("")
enum { FLT_DIG = 6, FLT_MANT_DIG = 24, FLT_RADIX = 2, FP_ILOGB0 = INT_MIN, FP_ILOGBNAN = INT_MAX };
enum { FLT_MAX_10_EXP = 38, FLT_MAX_EXP = 128, FLT_MIN_10_EXP = -37, FLT_MIN_EXP = -125 };
enum { DBL_DIG = 15, DBL_MANT_DIG = 53, DBL_RADIX = 2 };
enum { DBL_MAX_10_EXP = 308, DBL_MAX_EXP = 1024, DBL_MIN_10_EXP = -307, DBL_MIN_EXP = -1021 };

// Only the types of the mathematical constants matter here, not their values.
__constant float M_E_F = 1, M_LOG2E_F = 1, M_LOG10E_F = 1, M_LN2_F = 1, M_LN10_F = 1, M_PI_F = 1, M_PI_2_F = 1,
  M_PI_4_F = 1, M_1_PI_F = 1, M_2_PI_F = 1, M_2_SQRTPI_F = 1, M_SQRT2_F = 1, M_SQRT1_2_F = 1;
#ifdef cl_khr_fp64
__constant double M_E = 1, M_LOG2E = 1, M_LOG10E = 1, M_LN2 = 1, M_LN10 = 1, M_PI = 1, M_PI_2 = 1,
  M_PI_4 = 1, M_1_PI = 1, M_2_PI = 1, M_2_SQRTPI = 1, M_SQRT2 = 1, M_SQRT1_2 = 1;
#endif

typedef uint cl_mem_fence_flags;
enum { CLK_LOCAL_MEM_FENCE = 1, CLK_GLOBAL_MEM_FENCE = 2, CLK_IMAGE_MEM_FENCE = 4 };

enum { CLK_NORMALIZED_COORDS_FALSE = 0, CLK_NORMALIZED_COORDS_TRUE = 1 };
enum { CLK_ADDRESS_NONE = 0, CLK_ADDRESS_CLAMP_TO_EDGE = 2, CLK_ADDRESS_CLAMP = 4 };
enum { CLK_ADDRESS_REPEAT = 6, CLK_ADDRESS_MIRRORED_REPEAT = 8, CLK_FILTER_NEAREST = 16, CLK_FILTER_LINEAR = 32 };
enum {
  CLK_R = 0x10B0, CLK_A, CLK_RG, CLK_RA, CLK_RGB, CLK_RGBA, CLK_BGRA, CLK_ARGB, CLK_INTENSITY, CLK_LUMINANCE,
  CLK_Rx, CLK_RGx, CLK_RGBx, CLK_DEPTH, CLK_DEPTH_STENCIL, CLK_sRGB, CLK_sRGBx, CLK_sRGBA, CLK_sBGRA, CLK_ABGR
};
enum {
  CLK_SNORM_INT8 = 0x10D0, CLK_SNORM_INT16, CLK_UNORM_INT8, CLK_UNORM_INT16, CLK_UNORM_SHORT_565,
  CLK_UNORM_SHORT_555, CLK_UNORM_INT_101010, CLK_SIGNED_INT8, CLK_SIGNED_INT16, CLK_SIGNED_INT32,
  CLK_UNSIGNED_INT8, CLK_UNSIGNED_INT16, CLK_UNSIGNED_INT32, CLK_HALF_FLOAT, CLK_FLOAT, CLK_UNORM_INT24
};

// From OpenCL C 2.0.
typedef enum {
  memory_scope_work_item, memory_scope_work_group, memory_scope_device, memory_scope_all_svm_devices,
  memory_scope_sub_group, memory_scope_all_devices = memory_scope_all_svm_devices
} memory_scope;
typedef enum {
  memory_order_relaxed, memory_order_acquire = 2, memory_order_release, memory_order_acq_rel, memory_order_seq_cst
} memory_order;
#define ATOMIC_VAR_INIT(value) (value)
#define ATOMIC_FLAG_INIT 0
