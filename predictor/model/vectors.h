/* What `loops.pyx` needs to use vector instructions, and Cython cannot say. */
#include <math.h>
#include <stddef.h>
#include <stdint.h>

enum { LANES = 16, UNITS_AT_ONCE = 8 };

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

/* One layer of the network, for LANES candidates. `started`, unless null, is what each unit's sum begins with. */
FOR_EACH_CPU static void dense(const float *weights, const float *biases, ptrdiff_t inputs, ptrdiff_t units,
                               const float *started, const float *in, float *out) {
  for (ptrdiff_t first = 0; first < units; first += UNITS_AT_ONCE) {
    float sums[UNITS_AT_ONCE][LANES]; /* few enough to stay in registers */
    for (int unit = 0; unit < UNITS_AT_ONCE; unit++)
#pragma omp simd
      for (int lane = 0; lane < LANES; lane++) sums[unit][lane] = started ? started[first + unit] : 0;
    for (ptrdiff_t input = 0; input < inputs; input++)
      for (int unit = 0; unit < UNITS_AT_ONCE; unit++)
#pragma omp simd
        for (int lane = 0; lane < LANES; lane++)
          sums[unit][lane] += weights[input * units + first + unit] * in[input * LANES + lane];
    for (int unit = 0; unit < UNITS_AT_ONCE; unit++)
#pragma omp simd
      for (int lane = 0; lane < LANES; lane++) {
        float sum = sums[unit][lane] + biases[first + unit];
        out[(first + unit) * LANES + lane] = sum * (0.5f + 0.5f * sum / sqrtf(sum * sum + 2));
      }
  }
}
