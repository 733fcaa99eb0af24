/* What `race.c` asks `cases.c` to time. */
#include <stddef.h>

struct job {
    const char *name;
    enum { LINE, TILES, NETWORK } kind;
    size_t threads, items;
    /* The dependent multiplications in each item. */
    size_t steps;
};
