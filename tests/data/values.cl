// The source of values.spv:
//   clang -c -target spir64 -O1 -emit-llvm -cl-kernel-arg-info values.cl -o values.bc && llvm-spirv values.bc
typedef struct { int offsets[2]; float fraction; } Extra;

__kernel void values(__global const float *x, __global float *y, int2 factors, Extra extra, __local float *tile) {
  const int i = get_local_id(0);
  tile[i] = x[i] * factors.y;
  y[i] = tile[i] + extra.offsets[1] + extra.fraction;
}
