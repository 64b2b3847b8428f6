// A window that slides over rows and columns: output i reads the inputs i * stride - pad + k * dilation.
typedef struct { int size, stride, dilation, pad, pad_end; } Slide;

static inline bool inside(int i, int size) { return (uint)i < (uint)size; }
