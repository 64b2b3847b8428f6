// A team is up to ITEMS cells laid over a box of texels, with a power of two along each axis. A work-group of any size
// plays all the cells, and combines those that differ only along reduced axes.

#define SUM 0
#define MAX 1
#define MIN 2

typedef struct {
  Pos shift, mask;  // Cell k lies at (k >> shift) & mask in the box.
  Pos span;         // The texels that one team covers along each axis. Along a reduced one, it takes several boxes.
  Divisor teams_w, teams_h, teams_s;
  int reduced_bits;  // The bits of k that count along reduced axes.
  int cells;
} Team;

#define FOR_CELLS(k) for (int k = group_rank(); k < team.cells; k += group_size())

static inline Pos team_index(Team team) {
  const int i = get_group_id(0), row = divide(i, team.teams_w), plane = divide(row, team.teams_h);
  return position(divide(plane, team.teams_s), modulo(plane, team.teams_s),
                  modulo(row, team.teams_h), modulo(i, team.teams_w));
}

static inline Pos cell_start(Team team, Pos index, int k) {
#define START(a) index.a * team.span.a + (k >> team.shift.a & team.mask.a)
  return position(START(n), START(s), START(h), START(w));
}

static inline Pos team_end(Team team, Pos index, Tensor t) {
#define END(a, size) min((index.a + 1u) * team.span.a, (uint)(size))
  return position(END(n, t.n), END(s, (t.c + 3u) / 4), END(h, t.h), END(w, t.w));
}

static inline bool before(Pos p, Pos end) { return (p.n < end.n) & (p.s < end.s) & (p.h < end.h) & (p.w < end.w); }

static inline float neutral(int mode) { return mode == SUM ? 0.0f : mode == MAX ? -INFINITY : INFINITY; }

static inline float4 combine(int mode, float4 a, float4 b) {
  return mode == SUM ? a + b : mode == MAX ? maximum(a, b) : minimum(a, b);
}

static inline float4 combine_lanes(int mode, float4 v) {
  v = combine(mode, v, v.zwxy);
  return combine(mode, v, v.yxwz);
}

// v with `other` in the lanes from `used` on.
static inline float4 used_lanes(float4 v, int used, float other) {
  return (float4)(v.x, used > 1 ? v.y : other, used > 2 ? v.z : other, used > 3 ? v.w : other);
}

// Leaves each result in the cell whose reduced bits are zero.
static inline void combine_cells(int mode, __local float4 *cells, Team team) {
  barrier(CLK_LOCAL_MEM_FENCE);
  for (int left = team.reduced_bits; left; left &= left - 1) {
    const int bit = left & -left, done = team.reduced_bits & (2 * bit - 1);
    FOR_CELLS(k) if (!(k & done)) cells[k] = combine(mode, cells[k], cells[k | bit]);
    barrier(CLK_LOCAL_MEM_FENCE);
  }
}
