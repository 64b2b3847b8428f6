// A sliding window along one axis. Tap k of output i reads the input i * stride - pad + k * dilation.
typedef struct { int size, stride, dilation, pad, pad_end; } Window;

static inline bool inside(int i, int size) { return (uint)i < (uint)size; }
