/* Reads problems, one a line: "g dtype batch m n k trans_a trans_b 0" or "c dtype" and tp_conv2d's seven sizes.
   Prints each pick, and then on stderr the nanoseconds for one call. */
#include <stdio.h>
#include <time.h>

#include "tile_predictor.h"

static int problems[100000][8];
static char ops[100000];

static const tp_config *pick(int at) {
  const int *p = problems[at];
  return ops[at] == 'g' ? tp_gemm((tp_dtype)p[0], p[1], p[2], p[3], p[4], p[5], p[6])
                        : tp_conv2d((tp_dtype)p[0], p[1], p[2], p[3], p[4], p[5], p[6], p[7]);
}

int main(void) {
  int count = 0, *p = problems[0];
  const tp_config *volatile sink;
  while (count < 100000 && scanf(" %c %d %d %d %d %d %d %d %d", &ops[count], p, p + 1, p + 2, p + 3, p + 4, p + 5,
                                 p + 6, p + 7) == 9) {
    const tp_config *c = pick(count++);
    if (c) printf("%d %d %d %d %d %d", c->block_m, c->block_n, c->block_k, c->num_warps, c->num_stages, c->split_k);
    printf("\n");
    p += 8;
  }
  clock_t start = clock();
  for (int round = 0; round < 200; round++)
    for (int at = 0; at < count; at++) sink = pick(at);
  (void)sink;
  fprintf(stderr, "%.0f\n", (double)(clock() - start) / CLOCKS_PER_SEC * 1e9 / 200 / count);
  return 0;
}
