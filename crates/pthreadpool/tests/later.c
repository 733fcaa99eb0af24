/* Checks the order of arguments in the functions that Debian's version lacks. */
#include <assert.h>
#include <pthreadpool.h>
#include <stdatomic.h>

typedef size_t z;
void pthreadpool_parallelize_2d_with_thread(pthreadpool_t, void (*)(void *, z, z, z), void *, z, z,
                                            uint32_t);
void pthreadpool_parallelize_2d_tile_1d_dynamic_with_uarch_with_thread(
    pthreadpool_t, void (*)(void *, uint32_t, z, z, z, z), void *, uint32_t, uint32_t, z, z, z, uint32_t);

enum { THREADS = 3, ROWS = 5, COLUMNS = 1001, TILE = 4, UARCH = 7 };
static atomic_int visits[ROWS][COLUMNS], busy[THREADS], calls;

static void visit(void *context, z thread, z row, z column) {
    assert(context == visits && thread < THREADS && !busy[thread]++);
    visits[row][column]++;
    busy[thread]--;
}

static void visit_tiles(void *context, uint32_t uarch, z thread, z row, z start, z size) {
    assert(uarch == UARCH && start % TILE == 0 && (size % TILE == 0 || start + size == COLUMNS));
    for (z column = start; column < start + size; column++) visit(context, thread, row, column);
    calls++;
}

int main(void) {
    pthreadpool_t pool = pthreadpool_create(THREADS);
    pthreadpool_parallelize_2d_with_thread(pool, visit, visits, ROWS, COLUMNS, 0);
    pthreadpool_parallelize_2d_tile_1d_dynamic_with_uarch_with_thread(pool, visit_tiles, visits, UARCH,
                                                                      9, ROWS, COLUMNS, TILE, 0);
    pthreadpool_parallelize_2d_with_thread(pool, visit, visits, 0, COLUMNS, 0);
    for (z row = 0; row < ROWS; row++)
        for (z column = 0; column < COLUMNS; column++) assert(visits[row][column] == 2);
    assert(calls < ROWS * COLUMNS / TILE / 4);
    pthreadpool_destroy(pool);
}
