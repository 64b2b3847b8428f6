// Writes a tile in local memory to a plain buffer with aligned vectors, for planes.cl and channels_last.cl.
//
// A GPU writes memory in sectors of 32 bytes, and a part of one costs more than a whole one. A row of an odd shape
// starts anywhere in a sector. So its copy in the tile is given the same misalignment, and both sides are then aligned
// at the same elements.
//
// The kernel defines TEAM, the number of work-items that share a row, and ROW_LENGTH, its most elements.

#if out_HALF
typedef ushort Value;
typedef ushort4 Value4;
#define stored(v) to_half(v)
#else
typedef float Value;
typedef float4 Value4;
#define stored(v) (v)
#endif

// The elements in a uint4, and in a sector.
#define VECTOR (out_HALF ? 8 : 4)
#define SECTOR (2 * VECTOR)
// The step between the tile's rows, which leaves room for their misalignment.
#define PITCH (ROW_LENGTH + VECTOR)

// Shares `count` pieces of work among a work-group of any size. Usually each work-item has one.
#define FOR_ITEMS(item, count) for (uint item = local_index(); item < (count); item += group_size())

// One team member's share of copying `row` to the elements of `out` from `begin` up to `end`.
static inline void write_row(__global Value *out, uint begin, uint end, __local const Value *row, uint member) {
  // The whole sectors.
  const uint first = min((begin + SECTOR - 1) & -SECTOR, end), last = max(end & -SECTOR, first);
#pragma unroll
  for (int k = 0; k < ROW_LENGTH; k += TEAM * VECTOR) {
    const uint i = first + member * VECTOR + k;
    if (i < last) *(__global uint4 *)(out + i) = *(__local const uint4 *)(row + (i - begin));
  }
  if (begin == first && last == end) return;
  // The elements before and after them.
#pragma unroll
  for (int k = 0; k < SECTOR; k += TEAM) {
    const uint head = begin + member + k, tail = last + member + k;
    if (head < first) out[head] = row[head - begin];
    if (tail < end) out[tail] = row[tail - begin];
  }
}
