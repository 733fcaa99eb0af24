/* Runs `./burst` on the system's library and on the one in `./lib` in turn, and prints each job's
 * median pair. A process has only one library of that name, so each burst is a process. */
#include <err.h>
#include <stdio.h>
#include <stdlib.h>

#include "cases.h"

enum { ROUNDS = 9 };

struct pair {
    double original, ours;
};

static double time_burst(const char *libraries, int job) {
    char command[100];
    double seconds;
    snprintf(command, sizeof command, "LD_LIBRARY_PATH=%s ./burst %d", libraries, job);
    FILE *output = popen(command, "r");
    if (!output || fscanf(output, "%lf", &seconds) != 1 || pclose(output)) errx(1, "%s failed", command);
    return seconds;
}

static int by_ratio(const void *left, const void *right) {
    const struct pair *a = left, *b = right;
    double difference = a->original / a->ours - b->original / b->ours;
    return (difference > 0) - (difference < 0);
}

int main(void) {
    puts("| Job | Threads | Original, µs | Spinpark, µs | Speed-up |\n|---|---|---|---|---|");
    for (int job = 0; job < JOB_COUNT; job++) {
        struct pair pairs[ROUNDS];
        for (int round = 0; round < ROUNDS; round++) {
            pairs[round].original = time_burst("", job);
            pairs[round].ours = time_burst("lib", job);
        }
        qsort(pairs, ROUNDS, sizeof *pairs, by_ratio);
        struct pair median = pairs[ROUNDS / 2];
        printf("| %s | %zu | %.3f | %.3f | %.2f× |\n", JOBS[job].name, JOBS[job].threads, median.original * 1e6,
               median.ours * 1e6, median.original / median.ours);
    }
}
