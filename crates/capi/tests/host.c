// The library on a host's own threads.
#include <fenv.h>
#include <pthread.h>
#include <stdio.h>

#include "check.h"

enum { THREADS = 3, M = 40, N = 300, K = 512 };

static spinpark_pool *pool;

struct share {
    size_t worker, tasks;
    spinpark_task task;
    void *context;
};

static void *run_share(void *argument) {
    struct share *share = argument;
    fesetround(FE_TONEAREST);
    for (size_t index = share->worker; index < share->tasks; index += THREADS) share->task(share->context, index, share->worker);
    assert(fegetround() == FE_TONEAREST);
    return NULL;
}

static void run_on_new_threads(void *jobs, size_t tasks, spinpark_task task, void *context) {
    pthread_t threads[THREADS];
    struct share shares[THREADS];
    assert(tasks >= 2 && tasks <= THREADS);
    ++*(int *)jobs;
    for (size_t worker = 0; worker < THREADS; worker++) {
        shares[worker] = (struct share){worker, tasks, task, context};
        assert(!pthread_create(&threads[worker], NULL, run_share, &shares[worker]));
    }
    for (size_t worker = 0; worker < THREADS; worker++) assert(!pthread_join(threads[worker], NULL));
}

static void multiply(const spinpark_pool *on, float *y) {
    static float w[N * K], x[M * K];
    for (size_t i = 0; i < LEN(w); i++) w[i] = x[i % LEN(x)] = (float)(i * i % 1009) / 997;
    spinpark_weights *weights;
    OK(spinpark_pack_dense(on, &(spinpark_dense){sizeof(spinpark_dense), {N, K}, F32(w)}, &weights));
    OK(spinpark_gemm_run(on, &(spinpark_gemm){sizeof(spinpark_gemm), weights, M, F32(x), {y, M * N, SPINPARK_DTYPE_F32}}));
    OK(spinpark_weights_destroy(weights));
}

static void products_have_the_same_bits(const int *jobs) {
    static float expected[M * N], y[M * N];
    spinpark_pool *own = new_pool(2);
    multiply(own, expected);
    multiply(pool, y);
    assert(*jobs >= 2 && y[M * N - 1] > 0 && !memcmp(y, expected, sizeof y));
    OK(spinpark_pool_destroy(own));
}

static void count(void *counter, size_t task, size_t worker) {
    (void)task, (void)worker;
    ++*(int *)counter;
}

static void nest(void *counts, size_t task, size_t worker) {
    assert(worker < THREADS && fegetround() == FE_UPWARD);
    OK(spinpark_pool_run(pool, 2, count, (int *)counts + task));
    check_a_product(pool);
}

static void tasks_round_as_their_caller_does_and_nest_inline(const int *jobs) {
    int counts[7] = {0}, before = *jobs;
    fesetround(FE_UPWARD);
    OK(spinpark_pool_run(pool, LEN(counts), nest, counts));
    fesetround(FE_TONEAREST);
    for (size_t i = 0; i < LEN(counts); i++) assert(counts[i] == 2 && *jobs == before + 1);
}

int main(void) {
    int jobs = 0;
    size_t threads;
    spinpark_host host = {.size = sizeof host, .state = &jobs};
    INVALID(spinpark_pool_create_on_host(&host, &pool), "host.threads is 0");
    host.threads = THREADS;
    NULL_IS(spinpark_pool_create_on_host(&host, &pool), "host.run");
    host.run = run_on_new_threads;
    OK(spinpark_pool_create_on_host(&host, &pool));
    OK(spinpark_pool_threads(pool, &threads));
    assert(threads == THREADS);
    OK(spinpark_pool_park(pool));
    OK(spinpark_pool_wake(pool));
    products_have_the_same_bits(&jobs);
    tasks_round_as_their_caller_does_and_nest_inline(&jobs);
    OK(spinpark_pool_destroy(pool));
    puts("the library runs on the host's threads");
}
