/* The jobs that are timed. */
#include <stddef.h>

struct job {
    const char *name;
    enum { LINE, TILES, NETWORK } kind;
    size_t threads, items;
    /* The dependent multiplications in each item. */
    size_t steps;
};

static const struct job JOBS[] = {
    {"4 tiny items", LINE, 2, 4, 0},
    {"100 tiny items", LINE, 2, 100, 0},
    {"100,000 tiny items", LINE, 2, 100000, 0},
    {"15,000 tiny 3-D tiles", TILES, 2, 15000, 0},
    {"2 items of 300 steps", LINE, 2, 2, 300},
    {"4 items of 1,000 steps", LINE, 2, 4, 1000},
    {"30 3-D tiles of 1,000 steps", TILES, 2, 30, 1000},
    {"1,000 items of 1,000 steps", LINE, 2, 1000, 1000},
    {"16 items of 100,000 steps", LINE, 2, 16, 100000},
    {"XNNPACK network", NETWORK, 2, 0, 0},
    {"XNNPACK network", NETWORK, 16, 0, 0},
};

enum { JOB_COUNT = sizeof JOBS / sizeof *JOBS };
