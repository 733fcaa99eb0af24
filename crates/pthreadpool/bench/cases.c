/* The work that is timed. `race.c` loads one copy of this beside each library. */
#include <time.h>
#include <unistd.h>

#include "../tests/network.h"
#include "cases.h"

static const double BURST_SECONDS = 0.02;
/* Longer than either library's workers spin. */
static const useconds_t REST_MICROSECONDS = 60000;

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

void prepare(struct job next) {
    if (runtime) OK(xnn_delete_runtime(runtime));
    pthreadpool_destroy(pool);
    job = next;
    pool = pthreadpool_create(job.threads);
    runtime = job.kind == NETWORK ? network(pool, scores) : NULL;
}

double time_burst(void) {
    run();
    size_t runs = 0;
    double start = now(), seconds;
    do {
        for (size_t more = runs / 4 + 1; more > 0; more--, runs++) run();
    } while ((seconds = now() - start) < BURST_SECONDS);
    usleep(REST_MICROSECONDS);
    return seconds / runs;
}
