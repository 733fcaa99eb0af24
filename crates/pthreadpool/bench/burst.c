/* Prints the seconds that one job takes, on whichever library the loader finds. */
#include <err.h>
#include <stdio.h>
#include <time.h>

#include "../tests/network.h"
#include "cases.h"

static const double BURST_SECONDS = 0.03;

static pthreadpool_t pool;
static xnn_runtime_t runtime;
static float scores[CLASSES];
static struct job job;

static void item(void *context, size_t i) {
    (void)context;
    for (size_t step = 0; step < job.steps; step++) {
        i = i * i + 1;
        __asm__ volatile("" : "+r"(i));
    }
}

static void tile(void *context, size_t i, size_t j, size_t k, size_t height, size_t width) {
    item(context, i + j + k + height + width);
}

static void run(void) {
    switch (job.kind) {
    case LINE: pthreadpool_parallelize_1d(pool, item, NULL, job.items, 0); break;
    case TILES: pthreadpool_parallelize_3d_tile_2d(pool, tile, NULL, job.items / 15, 9, 19, 3, 4, 0); break;
    case NETWORK: OK(xnn_invoke_runtime(runtime)); break;
    }
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

static double time_burst(void) {
    size_t runs = 0;
    double start = now(), seconds;
    do {
        for (size_t more = runs / 4 + 1; more > 0; more--, runs++) run();
    } while ((seconds = now() - start) < BURST_SECONDS);
    return seconds / runs;
}

int main(int count, char **arguments) {
    if (count != 2 || (unsigned)atoi(arguments[1]) >= JOB_COUNT) errx(2, "usage: burst JOB_NUMBER");
    job = JOBS[atoi(arguments[1])];
    pool = pthreadpool_create(job.threads);
    if (job.kind == NETWORK) runtime = network(pool, scores);
    /* The first burst warms up. */
    time_burst();
    printf("%g\n", time_burst());
}
