#include "clops.h"

// Copies a tensor into another format, storage or precision. The grid covers OWNER, which is x or out.
__kernel void convert(INPUT(x), OUTPUT(out)) {
  FOR_OWNED(OWNER, p) STORE(out, p, LOAD(x, p));
}
