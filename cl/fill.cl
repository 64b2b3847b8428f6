#include "clops.h"

// Sets every element to one value: the result of an operator whose input is empty.
__kernel void fill(OUTPUT(out), float value) {
  Pos p;
  if (owns(out, &p)) STORE(out, p, (float4)(value));
}
