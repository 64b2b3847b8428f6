// Put before a user's kernel that computes in half, on a device without cl_khr_fp16. Each half becomes a float,
// in variables and in buffers alike; the host widens the buffers. Images stay half.
//
// The types keep a name of their own, so that a kernel's signature still shows which arguments were half.
// Macros paste that name into convert_ and as_, so each of those is defined under both spellings.

#define CLOPS_ANY static inline __attribute__((overloadable))

#define CLOPS_WIDTH(N)                                             \
  typedef float##N clops_half##N;                                  \
  static inline float##N clops_from_bits##N(ushort##N bits) {      \
    return vload_half##N(0, (const half *)&bits);                  \
  }                                                                \
  CLOPS_ANY float##N clops_round(float##N v) {                     \
    ushort##N bits;                                                \
    vstore_half##N##_rte(v, 0, (half *)&bits);                     \
    return clops_from_bits##N(bits);                               \
  }
CLOPS_WIDTH() CLOPS_WIDTH(2) CLOPS_WIDTH(3) CLOPS_WIDTH(4) CLOPS_WIDTH(8) CLOPS_WIDTH(16)

// select() on halves takes a 16-bit mask, which no overload for floats does.
#ifdef CLOPS_SHORT_MASKS
#define CLOPS_SELECT(T, M, N) \
  CLOPS_ANY T##N clops_select(T##N a, T##N b, M##N c) { return select(a, b, c); } \
  CLOPS_ANY T##N clops_select(T##N a, T##N b, u##M##N c) { return select(a, b, c); }
#define CLOPS_SELECTS(N) \
  CLOPS_SELECT(float, int, N) CLOPS_SELECT(int, int, N) CLOPS_SELECT(uint, int, N) \
  CLOPS_SELECT(short, short, N) CLOPS_SELECT(ushort, short, N) \
  CLOPS_SELECT(char, char, N) CLOPS_SELECT(uchar, char, N) \
  CLOPS_ANY float##N clops_select(float##N a, float##N b, short##N c) { return select(a, b, convert_int##N(c)); } \
  CLOPS_ANY float##N clops_select(float##N a, float##N b, ushort##N c) { return clops_select(a, b, as_short##N(c)); }
CLOPS_SELECTS() CLOPS_SELECTS(2) CLOPS_SELECTS(3) CLOPS_SELECTS(4) CLOPS_SELECTS(8) CLOPS_SELECTS(16)
#undef select
#define select clops_select
#endif
