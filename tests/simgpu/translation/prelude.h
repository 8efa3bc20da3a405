// What every translated kernel starts with. The types have the names that Triton's IR gives them.
typedef signed char i1, i8;
typedef short i16;
typedef int i32;
typedef long i64, ptr;
typedef unsigned char ui1, ui8;
typedef unsigned short ui16;
typedef unsigned ui32;
typedef unsigned long ui64;
// A value of half precision is held in a float, and rounded each time that it is computed.
typedef float f16, bf16, f32;
typedef double f64;

// The bits of x, read as another type.
#define BITS(from, to, x) ((union { from a; to b; }){x}).b

static inline float get_bf16(ui16 x) { return BITS(ui32, float, (ui32)x << 16); }

// Rounds to the nearest, and a tie to the even.
static inline ui16 put_bf16(float x) {
  ui32 b = BITS(float, ui32, x);
  return x != x ? 0x7FFF : (b + 0x7FFF + (b >> 16 & 1)) >> 16;
}

static inline float get_f16(ui16 x) { return BITS(ui16, _Float16, x); }

static inline ui16 put_f16(float x) { return BITS(_Float16, ui16, x); }

// Whether one buffer holds all these addresses. `buffers` has starts and ends, and then a zero.
static inline int inside(long low, long high, const long* buffers) {
  for (; *buffers; buffers += 2)
    if (low >= buffers[0] && high <= buffers[1]) return 1;
  return low > high;  // every lane is masked
}

// The translation defines this. It returns 1 at a stray access.
static int program(const long* args, const long* buffers, const int* id, const int* grid);

// The last program runs first, since a card promises no order.
int run(const long* args, const long* buffers, const int* grid) {
  for (int z = grid[2]; z--;)
    for (int y = grid[1]; y--;)
      for (int x = grid[0]; x--;)
        if (program(args, buffers, (int[]){x, y, z}, grid)) return 1;
  return 0;
}
