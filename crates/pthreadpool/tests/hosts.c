/* Checks what needs no second library: forks, loops in items, stacks and odd executors. */
#include <fenv.h>
#include <float.h>
#include <semaphore.h>
#include <sys/wait.h>
#include <unistd.h>

#include "current.h"

enum { THREADS = 4, ITEMS = 50, SECONDS_UNTIL_HUNG = 60 };

struct tally { z threads; atomic_int visits[ITEMS], busy[THREADS]; };

static void visit(void *context, z thread, z item) {
    struct tally *tally = context;
    assert(thread < tally->threads && !tally->busy[thread]++);
    tally->visits[item]++;
    usleep(20);
    tally->busy[thread]--;
}

/* Every item runs once, and only under an index below `threads`. */
static void check_loop(pthreadpool_t pool, z threads) {
    struct tally tally = {.threads = threads};
    pthreadpool_parallelize_1d_with_thread(pool, visit, &tally, 0, 0);
    pthreadpool_parallelize_1d_with_thread(pool, visit, &tally, ITEMS, PTHREADPOOL_FLAG_YIELD_WORKERS);
    for (z item = 0; item < ITEMS; item++) assert(tally.visits[item] == 1);
}

static void check_every_count(pthreadpool_t pool) {
    for (z threads = 1; threads <= THREADS; threads++) {
        assert(pthreadpool_set_threads_count(pool, threads) == threads);
        check_loop(pool, threads);
    }
}

static sem_t started, may_end;

static void hold(void *context, z item) {
    (void)context;
    if (item == 0) sem_post(&started), sem_wait(&may_end);
}

static void *hold_the_turn(void *pool) {
    pthreadpool_parallelize_1d(pool, hold, NULL, 2, 0);
    return NULL;
}

static void check_forks_during_a_loop(pthreadpool_t pool, int generations) {
    pthread_t holder;
    assert(pthread_create(&holder, NULL, hold_the_turn, pool) == 0);
    sem_wait(&started);
    pid_t child = fork();
    if (child == 0) {
        alarm(SECONDS_UNTIL_HUNG);
        sem_init(&may_end, 0, 0);
        check_loop(pool, 1);
        assert(pthreadpool_set_threads_count(pool, 2) == 2);
        check_loop(pool, 1);
        if (generations > 1) check_forks_during_a_loop(pool, generations - 1);
        static struct host own = {.threads = 1};
        own.scheduled = 0;
        assert(pthreadpool_update_executor(pool, &spawning, &own));
        check_loop(pool, 2);
        assert(own.scheduled == 1);
        pthreadpool_release_executor_threads(pool);
        pthreadpool_destroy(pool);
        _exit(0);
    }
    int status;
    assert(waitpid(child, &status, 0) == child && status == 0);
    sem_post(&may_end);
    pthread_join(holder, NULL);
}

static pthreadpool_t outer_pool, other_pool;

struct place { z thread; pthread_t id; atomic_int visits; };

static void expect_place(void *context, z thread, z item) {
    (void)item;
    struct place *place = context;
    assert(thread == place->thread && pthread_equal(place->id, pthread_self()));
    place->visits++;
}

static void call_outer_pool(void *place, z item) {
    (void)item;
    pthreadpool_parallelize_1d_with_thread(outer_pool, expect_place, place, 3, 0);
}

static void call_both_pools(void *context, z thread, z item) {
    (void)context;
    struct place place = {thread, pthread_self(), 0};
    call_outer_pool(&place, item);
    pthreadpool_parallelize_1d(other_pool, call_outer_pool, &place, 2, 0);
    assert(place.visits == 9);
    assert(pthreadpool_set_threads_count(outer_pool, 1) == THREADS);
    assert(!pthreadpool_update_executor(outer_pool, &spawning, NULL));
    usleep(100);
}

static void check_loops_in_items(pthreadpool_t pool) {
    outer_pool = pool, other_pool = pthreadpool_create(2);
    pthreadpool_parallelize_1d_with_thread(pool, call_both_pools, NULL, ITEMS, 0);
    pthreadpool_destroy(other_pool);
}

static void meet_in_callers_mode(void *barrier, z item) {
    (void)item;
    volatile float smallest = FLT_MIN;
    pthread_barrier_wait(barrier);
    assert(smallest / 2 == 0 && fegetround() == FE_UPWARD);
}

/* As a host's threads would be, it is in the default mode whoever schedules. */
static void start_plain_thread(void *host, void *context, void (*run)(void *)) {
    fenv_t own;
    fegetenv(&own), fesetenv(FE_DFL_ENV);
    start_thread(host, context, run);
    fesetenv(&own);
}

static void check_that_borrowed_threads_all_come(void) {
    static struct host host = {.threads = THREADS - 1};
    struct executor plain = {count_threads, start_plain_thread};
    pthreadpool_t pool = pthreadpool_create_v2(&plain, &host, THREADS);
    pthread_barrier_t barrier;
    pthread_barrier_init(&barrier, NULL, THREADS);
    fesetround(FE_UPWARD);
    pthreadpool_parallelize_1d(pool, meet_in_callers_mode, &barrier, THREADS,
                               PTHREADPOOL_FLAG_DISABLE_DENORMALS);
    fesetround(FE_TONEAREST);
    pthreadpool_destroy(pool);
}

static void run_at_once(void *host, void *context, void (*run)(void *)) {
    (void)host;
    run(context);
}

static struct task queue[THREADS - 1];

static void enqueue(void *host, void *context, void (*run)(void *)) {
    int place = ((struct host *)host)->scheduled++;
    assert(place < THREADS - 1);
    queue[place] = (struct task){run, context};
}

static void check_eager_and_busy_executors(void) {
    struct host host = {.threads = THREADS - 1};
    pthreadpool_t pool = pthreadpool_create_v2(&(struct executor){count_threads, run_at_once}, &host, THREADS);
    check_every_count(pool);
    assert(pthreadpool_update_executor(pool, &(struct executor){count_threads, enqueue}, &host));
    for (int round = 0; round < 3; round++) check_loop(pool, 1);
    assert(pthreadpool_update_executor(pool, NULL, NULL));
    check_loop(pool, 1);
    pthreadpool_destroy(pool);
    assert(host.scheduled == THREADS - 1);
    for (int i = 0; i < THREADS - 1; i++) queue[i].run(queue[i].context);
}

static void fill_stack(void *context, z thread, z item) {
    atomic_bool *worker_came = context;
    volatile char locals[3 << 20];
    for (z i = sizeof locals; i > 0; i -= 1024) locals[i - 1] = 0;
    if (thread != 0) *worker_came = true;
    /* With one CPU, none comes. */
    for (int wait = 0; item == 0 && wait < 1000 && !*worker_came; wait++) usleep(1000);
}

static void check_that_workers_have_a_pthreads_stack(void) {
    atomic_bool worker_came = false;
    pthreadpool_t pool = pthreadpool_create(2);
    pthreadpool_parallelize_1d_with_thread(pool, fill_stack, &worker_came, 2, 0);
    pthreadpool_destroy(pool);
}

int main(void) {
    sem_init(&started, 0, 0), sem_init(&may_end, 0, 0);
    static struct host host = {.threads = THREADS - 1};
    const pthreadpool_t pools[] = {pthreadpool_create(THREADS), pthreadpool_create_v2(&spawning, &host, THREADS)};
    for (z i = 0; i < sizeof pools / sizeof *pools; i++) {
        check_every_count(pools[i]);
        check_loops_in_items(pools[i]);
        check_forks_during_a_loop(pools[i], 2);
        check_loop(pools[i], THREADS);
        pthreadpool_destroy(pools[i]);
    }
    check_that_workers_have_a_pthreads_stack();
    check_that_borrowed_threads_all_come();
    check_eager_and_busy_executors();
}
