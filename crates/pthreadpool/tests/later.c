/* Prints what the functions that Debian's version lacks do, to be compared between two libraries.
 * A dynamic loop may cut its grid in many ways, so a loop's digest is of the points it covers. */
#include <stdio.h>

#include "current.h"

enum { MOST_THREADS = 4, NO_THREAD = MOST_THREADS, DEFAULT_UARCH = 7, MAX_UARCH = 3 };

/* `arguments` are the range along each axis, and then the tile's size along the last ones. */
struct grid {
    z axes, count, arguments[6];
    _Atomic uint64_t digest;
    atomic_int busy[MOST_THREADS];
};

static void cover_from(z axis, struct grid *grid, const z *call, uint64_t hash) {
    if (axis == grid->axes) {
        grid->digest += hash;
        return;
    }
    z tiled = grid->count - grid->axes, start = call[axis], size = 1;
    if (axis + tiled >= grid->axes) {
        z tile = grid->arguments[axis + tiled];
        size = call[axis + tiled];
        assert(start % tile == 0 && (size % tile == 0 || start + size == grid->arguments[axis]));
    }
    for (z i = start; i < start + size; i++)
        cover_from(axis + 1, grid, call, (hash ^ hash >> 29 ^ i) * 0x9e3779b97f4a7c15);
}

static void cover(struct grid *grid, uint32_t uarch, z thread, const z *call) {
    /* A build with cpuinfo passes the core's own type. */
    assert(uarch == DEFAULT_UARCH || uarch < MAX_UARCH);
    assert(thread == NO_THREAD || (thread < MOST_THREADS && !grid->busy[thread]++));
    cover_from(0, grid, call, 1);
    if (thread != NO_THREAD) grid->busy[thread]--;
}

/* A task that has a parameter of one of these names hides it. */
static const uint32_t uarch = DEFAULT_UARCH;
static const z thread = NO_THREAD;

#define LIST2(f) f(0), f(1)
#define LIST3(f) LIST2(f), f(2)
#define LIST4(f) LIST3(f), f(3)
#define LIST5(f) LIST4(f), f(4)
#define LIST6(f) LIST5(f), f(5)
#define LIST1(f) f(0)
#define PARAMETER(n) z a##n
#define NAME(n) a##n
#define ARGUMENT(n) grid.arguments[n]
#define YES(...) __VA_ARGS__,
#define NO(...)

#define DEFINE(name, axes, count, UARCH, THREAD) \
    static void task_##name(void *grid, UARCH(uint32_t uarch) THREAD(z thread) LIST##count(PARAMETER)) { \
        cover(grid, uarch, thread, (z[]){LIST##count(NAME)}); \
    } \
    void pthreadpool_parallelize_##name(pthreadpool_t, __typeof__(task_##name) *, void *, \
                                        UARCH(uint32_t, uint32_t) LIST##count(PARAMETER), uint32_t);

/* Google's dynamic loops sometimes cover the wrong points once a pool's count is lowered, so the
 * reference's loops get a null pool. */
static bool is_reference;

#define SHOW(name, axes, count, UARCH, THREAD) { \
    struct grid grid = {axes, count, {0}, 0, {0}}; \
    for (z i = 0; i < count; i++) grid.arguments[i] = 1 + rand() % (i + 1 == axes ? 200 : 5); \
    pthreadpool_parallelize_##name(is_reference ? NULL : pool, task_##name, &grid, \
                                   UARCH(DEFAULT_UARCH, MAX_UARCH) LIST##count(ARGUMENT), rand() % 8); \
    printf(#name " %llx\n", (unsigned long long)grid.digest); \
}

#define LOOPS(X) \
    X(1d_with_thread, 1, 1, NO, YES) \
    X(2d_with_thread, 2, 2, NO, YES) \
    X(2d_tile_1d_with_uarch, 2, 3, YES, NO) \
    X(2d_tile_1d_with_uarch_with_thread, 2, 3, YES, YES) \
    X(3d_tile_1d_with_thread, 3, 4, NO, YES) \
    X(3d_tile_1d_with_uarch, 3, 4, YES, NO) \
    X(3d_tile_1d_with_uarch_with_thread, 3, 4, YES, YES) \
    X(1d_tile_1d_dynamic, 1, 2, NO, NO) \
    X(1d_tile_1d_dynamic_with_thread, 1, 2, NO, YES) \
    X(1d_tile_1d_dynamic_with_uarch_with_thread, 1, 2, YES, YES) \
    X(2d_tile_1d_dynamic, 2, 3, NO, NO) \
    X(2d_tile_1d_dynamic_with_thread, 2, 3, NO, YES) \
    X(2d_tile_1d_dynamic_with_uarch_with_thread, 2, 3, YES, YES) \
    X(2d_tile_2d_dynamic, 2, 4, NO, NO) \
    X(2d_tile_2d_dynamic_with_uarch, 2, 4, YES, NO) \
    X(2d_tile_2d_dynamic_with_thread, 2, 4, NO, YES) \
    X(3d_tile_1d_dynamic, 3, 4, NO, NO) \
    X(3d_tile_1d_dynamic_with_thread, 3, 4, NO, YES) \
    X(3d_tile_1d_dynamic_with_uarch_with_thread, 3, 4, YES, YES) \
    X(3d_tile_2d_dynamic, 3, 5, NO, NO) \
    X(3d_tile_2d_dynamic_with_uarch, 3, 5, YES, NO) \
    X(3d_tile_2d_dynamic_with_thread, 3, 5, NO, YES) \
    X(4d_tile_2d_dynamic, 4, 6, NO, NO) \
    X(4d_tile_2d_dynamic_with_uarch, 4, 6, YES, NO)

LOOPS(DEFINE)

static void show_at_every_count(pthreadpool_t pool) {
    printf("made with %zu threads\n", pthreadpool_get_threads_count(pool));
    const z counts[] = {2, 1, 99, 3, 0};
    for (z n = 0; n < sizeof counts / sizeof *counts; n++) {
        z set = pthreadpool_set_threads_count(pool, counts[n]);
        printf("asked for %zu: %zu, %zu\n", counts[n], set, pthreadpool_get_threads_count(pool));
        LOOPS(SHOW)
        pthreadpool_release_executor_threads(pool);
    }
}

int main(void) {
    is_reference = getenv("REFERENCE");
    static struct host none = {.threads = 0}, few = {.threads = 2}, many = {.threads = 9};
    const pthreadpool_t pools[] = {
        NULL,
        pthreadpool_create(MOST_THREADS),
        pthreadpool_create_v2(NULL, NULL, 3),
        pthreadpool_create_v2(&spawning, &none, MOST_THREADS),
        pthreadpool_create_v2(&spawning, &few, MOST_THREADS),
        pthreadpool_create_v2(&spawning, &many, MOST_THREADS),
    };
    for (z i = 0; i < sizeof pools / sizeof *pools; i++) {
        show_at_every_count(pools[i]);
        pthreadpool_destroy(pools[i]);
    }

    pthreadpool_t pool = pthreadpool_create_v2(&spawning, &few, MOST_THREADS);
    struct executor copy = spawning;
    printf("the same executor: %d\n", pthreadpool_update_executor(pool, &copy, &few));
    printf("another: %d\n", pthreadpool_update_executor(pool, &copy, &many));
    few.scheduled = many.scheduled = 0;
    show_at_every_count(pool);
    pthreadpool_destroy(pool);
    assert(none.scheduled == 0 && few.scheduled == 0 && (is_reference || many.scheduled > 0));
}
