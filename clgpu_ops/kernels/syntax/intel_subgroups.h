// The functions of cl_intel_subgroups, which Clang does not declare by itself. It reads this after prelude.h.
// Without them it would drop each statement that calls one, with the images and halves that are used there.

#ifdef cl_intel_subgroups
#define CLOPS_DECLARE __attribute__((overloadable))
#define CLOPS_WIDTHS(F, T) F(T) F(T##2) F(T##3) F(T##4) F(T##8) F(T##16)

#define CLOPS_SHUFFLES(T)                                 \
  CLOPS_DECLARE T intel_sub_group_shuffle(T, uint);       \
  CLOPS_DECLARE T intel_sub_group_shuffle_xor(T, uint);   \
  CLOPS_DECLARE T intel_sub_group_shuffle_up(T, T, uint); \
  CLOPS_DECLARE T intel_sub_group_shuffle_down(T, T, uint);
CLOPS_WIDTHS(CLOPS_SHUFFLES, char) CLOPS_WIDTHS(CLOPS_SHUFFLES, uchar)
CLOPS_WIDTHS(CLOPS_SHUFFLES, short) CLOPS_WIDTHS(CLOPS_SHUFFLES, ushort)
CLOPS_WIDTHS(CLOPS_SHUFFLES, int) CLOPS_WIDTHS(CLOPS_SHUFFLES, uint) CLOPS_WIDTHS(CLOPS_SHUFFLES, float)
CLOPS_SHUFFLES(long) CLOPS_SHUFFLES(ulong)
#ifdef cl_khr_fp64
CLOPS_SHUFFLES(double)
#endif
#ifdef cl_khr_fp16
CLOPS_SHUFFLES(half)
#endif

// SUFFIX names the type T and the width N, as in intel_sub_group_block_read_us4.
#define CLOPS_BLOCK(SUFFIX, T, N)                                                         \
  CLOPS_DECLARE T##N intel_sub_group_block_read##SUFFIX##N(const __global T *);           \
  CLOPS_DECLARE T##N intel_sub_group_block_read##SUFFIX##N(__read_only image2d_t, int2);  \
  CLOPS_DECLARE void intel_sub_group_block_write##SUFFIX##N(__global T *, T##N);          \
  CLOPS_DECLARE void intel_sub_group_block_write##SUFFIX##N(__write_only image2d_t, int2, T##N);
#define CLOPS_BLOCKS(SUFFIX, T) \
  CLOPS_BLOCK(SUFFIX, T, ) CLOPS_BLOCK(SUFFIX, T, 2) CLOPS_BLOCK(SUFFIX, T, 4) CLOPS_BLOCK(SUFFIX, T, 8)
CLOPS_BLOCKS(, uint) CLOPS_BLOCKS(_ui, uint) CLOPS_BLOCKS(_us, ushort) CLOPS_BLOCKS(_ul, ulong)
CLOPS_BLOCKS(_uc, uchar) CLOPS_BLOCK(_uc, uchar, 16)
#endif
