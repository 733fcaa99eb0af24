/* Prints a digest of the calls that each function of May 2021 makes on random grids, to be compared
 * between two libraries, and checks the rest of the interface. */
#include <assert.h>
#include <float.h>
#include <pthread.h>
#include <pthreadpool.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static _Atomic uint64_t digest;

/* A sum does not depend on the order of the calls. */
static void note(void *context, const size_t *arguments, size_t count) {
    uint64_t hash = 1;
    for (size_t i = 0; i < count; i++) hash = (hash ^ hash >> 29 ^ arguments[i]) * 0x9e3779b97f4a7c15;
    *(_Atomic uint64_t *)context += hash;
}

#define NOTE(...) { size_t all[] = {__VA_ARGS__}; note(p, all, sizeof all / sizeof *all); }
typedef size_t z;
static void f1(void *p, z a) NOTE(a)
static void f2(void *p, z a, z b) NOTE(a, b)
static void f3(void *p, z a, z b, z c) NOTE(a, b, c)
static void f4(void *p, z a, z b, z c, z d) NOTE(a, b, c, d)
static void f5(void *p, z a, z b, z c, z d, z e) NOTE(a, b, c, d, e)
static void f6(void *p, z a, z b, z c, z d, z e, z f) NOTE(a, b, c, d, e, f)
static void f7(void *p, z a, z b, z c, z d, z e, z f, z g) NOTE(a, b, c, d, e, f, g)
static void f8(void *p, z a, z b, z c, z d, z e, z f, z g, z h) NOTE(a, b, c, d, e, f, g, h)
static void u1(void *p, uint32_t u, z a) NOTE(u, a)
static void u4(void *p, uint32_t u, z a, z b, z c, z d) NOTE(u, a, b, c, d)
static void u5(void *p, uint32_t u, z a, z b, z c, z d, z e) NOTE(u, a, b, c, d, e)
static void u6(void *p, uint32_t u, z a, z b, z c, z d, z e, z f) NOTE(u, a, b, c, d, e, f)

#define SHOW(name, task, ...) \
    (pthreadpool_##name(pool, task, &digest, __VA_ARGS__), \
     printf(#name " %llx\n", (unsigned long long)atomic_exchange(&digest, 0)))

static void show_every_loop(pthreadpool_t pool) {
    /* No range is empty, since Debian's build then aborts. */
    z i = 1 + rand() % 6, j = 1 + rand() % 9, k = 1 + rand() % 9, l = 1 + rand() % 5, m = 1 + rand() % 4;
    z n = 1 + rand() % 4, many = 1 + rand() % 3000, s = 1 + rand() % 4, t = 1 + rand() % 4;
    uint32_t flags = rand() % 4;
    SHOW(parallelize_1d, f1, many, flags);
    SHOW(parallelize_1d_with_uarch, u1, 7, 3, many, flags);
    SHOW(parallelize_1d_tile_1d, f2, many, s, flags);
    SHOW(parallelize_2d, f2, i, j, flags);
    SHOW(parallelize_2d_tile_1d, f3, i, j, s, flags);
    SHOW(parallelize_2d_tile_2d, f4, i, many, s, t, flags);
    SHOW(parallelize_2d_tile_2d_with_uarch, u4, 7, 3, i, j, s, t, flags);
    SHOW(parallelize_3d, f3, i, j, k, flags);
    SHOW(parallelize_3d_tile_1d, f4, i, j, k, s, flags);
    SHOW(parallelize_3d_tile_2d, f5, i, j, k, s, t, flags);
    SHOW(parallelize_3d_tile_2d_with_uarch, u5, 7, 3, i, j, k, s, t, flags);
    SHOW(parallelize_4d, f4, i, j, k, l, flags);
    SHOW(parallelize_4d_tile_1d, f5, i, j, k, l, s, flags);
    SHOW(parallelize_4d_tile_2d, f6, i, j, k, l, s, t, flags);
    SHOW(parallelize_4d_tile_2d_with_uarch, u6, 7, 3, i, j, k, l, s, t, flags);
    SHOW(parallelize_5d, f5, i, j, k, l, m, flags);
    SHOW(parallelize_5d_tile_1d, f6, i, j, k, l, m, s, flags);
    SHOW(parallelize_5d_tile_2d, f7, i, j, k, l, m, s, t, flags);
    SHOW(parallelize_6d, f6, i, j, k, l, m, n, flags);
    SHOW(parallelize_6d_tile_1d, f7, i, j, k, l, m, n, s, flags);
    SHOW(parallelize_6d_tile_2d, f8, i, j, k, l, m, n, s, t, flags);
    SHOW(compute_1d, f1, many);
    SHOW(compute_1d_tiled, f2, many, s);
    SHOW(compute_2d, f2, i, j);
    SHOW(compute_2d_tiled, f4, i, j, s, t);
    SHOW(compute_3d_tiled, f6, i, j, k, s, t, m);
    SHOW(compute_4d_tiled, f8, i, j, k, l, s, t, m, n);
}

static void expect_flushing(void *expected, size_t item) {
    volatile float smallest = FLT_MIN;
    usleep(item % 2 * 100);
    assert((smallest / 2 == 0) == *(int *)expected);
}

static void check_the_flag_for_subnormals(pthreadpool_t pool) {
    int yes = 1, no = 0;
    pthreadpool_parallelize_1d(pool, expect_flushing, &yes, 20, PTHREADPOOL_FLAG_DISABLE_DENORMALS);
    pthreadpool_parallelize_1d(pool, expect_flushing, &no, 20, 0);
}

static void expect_one_caller(void *caller, size_t item) {
    static void *_Atomic running[2];
    running[item] = caller;
    usleep(100);
    void *other = running[!item];
    assert(running[item] == caller && (!other || other == caller));
    running[item] = NULL;
}

static void *call_repeatedly(void *pool) {
    for (int job = 0; job < 20; job++) pthreadpool_parallelize_1d(pool, expect_one_caller, &job, 2, 0);
    return NULL;
}

static void check_that_callers_take_turns(pthreadpool_t pool) {
    pthread_t other;
    assert(pthread_create(&other, NULL, call_repeatedly, pool) == 0);
    call_repeatedly(pool);
    pthread_join(other, NULL);
}

int main(void) {
    for (size_t threads = 0; threads < 4; threads++) {
        pthreadpool_t pool = threads ? pthreadpool_create(threads) : NULL;
        assert(pthreadpool_get_threads_count(pool) == (threads ? threads : 1));
        for (int round = 0; round < 4; round++) show_every_loop(pool);
        check_the_flag_for_subnormals(pool);
        if (threads > 1) check_that_callers_take_turns(pool);
        pthreadpool_destroy(pool);
    }
}
