/* What `loops.pyx` needs to use vector instructions, and Cython cannot say. */
#include <math.h>
#include <stddef.h>
#include <stdint.h>

enum { LANES = 16, TREE_LANES = 32, TOGETHER = 4 };

/* Where the loader can choose, such a function is built for any x86-64, and again for each wider kind of vector.
   None fuses a multiply with an add, so all give the same bits. */
#if defined(__x86_64__) && defined(__GLIBC__) && defined(__has_attribute) && !defined(BASELINE_ONLY)
#if __has_attribute(target_clones)
#define FOR_EACH_CPU __attribute__((target_clones("avx512f", "avx2", "default")))
#endif
#endif
#ifndef FOR_EACH_CPU
#define FOR_EACH_CPU
#endif

/* log2 of a positive number, as exact as the C library's, which takes one number at a time. */
static inline double vector_log2(double x) {
  /* x is a power of two times a fraction from sqrt(1/2) to sqrt(2). Both are read from its bits. */
  const uint64_t one = 0x3ff0000000000000, root_of_half = 0x3fe6a09e667f3bcd, two_to_the_52 = 0x4330000000000000;
  union { double value; uint64_t bits; } shifted = {x}, power, fraction;
  shifted.bits += one - root_of_half;
  power.bits = two_to_the_52 | shifted.bits >> 52;
  fraction.bits = (shifted.bits << 12 >> 12) + root_of_half;
  /* ln(f) = 2 (s + s^3 / 3 + s^5 / 5 + ...), where s = (f - 1) / (f + 1). */
  const double s = (fraction.value - 1) / (fraction.value + 1), s2 = s * s, s4 = s2 * s2, s8 = s4 * s4;
  const double low = (1 + s2 * (1. / 3)) + s4 * (1. / 5 + s2 * (1. / 7));
  const double high = (1. / 9 + s2 * (1. / 11)) + s4 * (1. / 13 + s2 * (1. / 15)) + s8 * (1. / 17 + s2 * (1. / 19));
  return (power.value - (0x1p52 + 1023)) + s * (low + s8 * high) * (2 / 0.6931471805599453);
}

/* A split parts a run of a tree's leaves: `left` of them, from `first` on, lie to its left. */
typedef struct { uint16_t column; int8_t bin; uint8_t first, left; } Split;

/* Adds some trees to the scores of TREE_LANES candidates, with no branch. `bins` is [column, lane].
   A lane holds the first leaf that its candidate can still reach. In preorder, a split is on the candidate's path just
   if that is the split's own first leaf. TOGETHER trees of one size take their steps in turn, so that those overlap. */
FOR_EACH_CPU static void add_trees(const Split *splits, const float *leaves, const int *sizes, ptrdiff_t groups,
                                   const int8_t *bins, float *scores) {
  for (ptrdiff_t group = 0; group < groups; group++) {
    const ptrdiff_t size = sizes[group];
    uint8_t reached[TOGETHER][TREE_LANES] = {{0}};
    for (ptrdiff_t place = 0; place < size; place++)
#pragma GCC unroll 4
      for (int tree = 0; tree < TOGETHER; tree++) {
        const Split split = splits[tree * size + place];
        const int8_t *column = bins + (ptrdiff_t)split.column * TREE_LANES;
#pragma omp simd
        for (int lane = 0; lane < TREE_LANES; lane++)
          reached[tree][lane] += split.left & -(reached[tree][lane] == split.first) & -(column[lane] > split.bin);
      }
    for (int lane = 0; lane < TREE_LANES; lane++) {
      float score = scores[lane];
#pragma GCC unroll 4
      for (int tree = 0; tree < TOGETHER; tree++) score += leaves[tree * (size + 1) + reached[tree][lane]];
      scores[lane] = score;
    }
    splits += TOGETHER * size, leaves += TOGETHER * (size + 1);
  }
}

/* How many of the rising thresholds each value is above, counted from -128. */
FOR_EACH_CPU static void to_bins(const float *values, const float *thresholds, ptrdiff_t count, int8_t *bins) {
  int above[TREE_LANES] = {0};
  for (ptrdiff_t place = 0; place < count; place++)
#pragma GCC unroll 4 /* in parts of one vector each, so that the counts stay in registers */
    for (int part = 0; part < TREE_LANES; part += 8)
#pragma omp simd
      for (int lane = 0; lane < 8; lane++) above[part + lane] += values[part + lane] > thresholds[place];
  for (int lane = 0; lane < TREE_LANES; lane++) bins[lane] = (int8_t)(above[lane] - 128);
}

FOR_EACH_CPU static void add_weighted(float weight, const float *values, ptrdiff_t count, float *scores) {
#pragma omp simd
  for (ptrdiff_t place = 0; place < count; place++) scores[place] += weight * values[place];
}
