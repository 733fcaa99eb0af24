/* Times two libraries in one process, in alternating bursts, and prints the median pair. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <err.h>
#include <stdio.h>
#include <stdlib.h>

#include "cases.h"

enum { ROUNDS = 15 };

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

struct side {
    void (*prepare)(struct job);
    double (*time_burst)(void);
};

struct pair {
    double original, ours;
};

/* In a namespace of its own, XNNPACK binds to the library that was loaded first. */
static struct side load(const char *library, const char *cases) {
    Lmid_t namespace;
    void *handle = dlmopen(LM_ID_NEWLM, library, RTLD_NOW);
    if (!handle || dlinfo(handle, RTLD_DI_LMID, &namespace) || !(handle = dlmopen(namespace, cases, RTLD_NOW)))
        errx(1, "%s", dlerror());
    return (struct side){dlsym(handle, "prepare"), dlsym(handle, "time_burst")};
}

static int by_ratio(const void *left, const void *right) {
    const struct pair *a = left, *b = right;
    double difference = a->original / a->ours - b->original / b->ours;
    return (difference > 0) - (difference < 0);
}

int main(int count, char **arguments) {
    if (count != 4) errx(2, "usage: race ORIGINAL OURS CASES");
    struct side original = load(arguments[1], arguments[3]), ours = load(arguments[2], arguments[3]);
    puts("| Job | Threads | Original, µs | Spinpark, µs | Speed-up |\n|---|---|---|---|---|");
    for (const struct job *job = JOBS; job < JOBS + sizeof JOBS / sizeof *JOBS; job++) {
        original.prepare(*job);
        ours.prepare(*job);
        struct pair pairs[ROUNDS];
        for (int round = 0; round < ROUNDS; round++) {
            pairs[round].original = original.time_burst();
            pairs[round].ours = ours.time_burst();
        }
        qsort(pairs, ROUNDS, sizeof *pairs, by_ratio);
        struct pair median = pairs[ROUNDS / 2];
        printf("| %s | %zu | %.3f | %.3f | %.2f× |\n", job->name, job->threads, median.original * 1e6,
               median.ours * 1e6, median.original / median.ours);
    }
}
