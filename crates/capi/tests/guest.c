// The library among a host's floating-point mode, signals and thread keys.
#define _POSIX_C_SOURCE 200809L
#include <fenv.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "check.h"

static spinpark_pool *pool;

static void the_versions_agree(void) {
    char parts[64];
    snprintf(parts, sizeof parts, "%d.%d.%d", SPINPARK_VERSION_MAJOR, SPINPARK_VERSION_MINOR, SPINPARK_VERSION_PATCH);
    assert(!strcmp(parts, SPINPARK_VERSION) && !strcmp(parts, spinpark_version()) && !strcmp(parts, PACKAGE_VERSION));
}

static void check_rounding(void *rounding, size_t task, size_t worker) {
    (void)task, (void)worker;
    volatile float one = 1;
    volatile long double long_one = 1;
    int upward = *(int *)rounding == FE_UPWARD;
    assert(fegetround() == *(int *)rounding);
    assert((one + 1e-20f > 1) == upward && (long_one + 1e-40L > 1) == upward);
    // Leaves time for a worker to take a task.
    nanosleep(&(struct timespec){.tv_nsec = 100000}, NULL);
}

static void run_job(int rounding) {
    fesetround(rounding);
    OK(spinpark_pool_run(pool, 100, check_rounding, &rounding));
}

static void tasks_round_as_their_caller_does(void) {
    run_job(FE_UPWARD);
    run_job(FE_TONEAREST);
}

static void count_upward(void *counts, size_t task, size_t worker) {
    check_rounding(&(int){FE_UPWARD}, task, worker);
    ((int *)counts)[task]++;
}

static void nest(void *counts, size_t task, size_t worker) {
    (void)worker;
    OK(spinpark_pool_run(pool, 50, count_upward, (int *)counts + 50 * task));
}

static void a_woken_pool_runs_nested_jobs_in_the_callers_mode(void) {
    int counts[3 * 50] = {0};
    NULL_IS(spinpark_pool_wake(NULL), "pool");
    OK(spinpark_pool_park(pool));
    OK(spinpark_pool_wake(pool));
    fesetround(FE_UPWARD);
    OK(spinpark_pool_run(pool, 3, nest, counts));
    fesetround(FE_TONEAREST);
    for (size_t i = 0; i < LEN(counts); i++) assert(counts[i] == 1);
}

static void a_signal_blocked_later_waits_for_the_host(void) {
    sigset_t set;
    int taken;
    sigemptyset(&set);
    sigaddset(&set, SIGTERM);
    pthread_sigmask(SIG_BLOCK, &set, NULL);
    kill(getpid(), SIGTERM);
    run_job(FE_TONEAREST);
    assert(sigwait(&set, &taken) == 0 && taken == SIGTERM);
    pthread_sigmask(SIG_UNBLOCK, &set, NULL);
}

static void use_stack(void *bytes, size_t task, size_t worker) {
    (void)task;
    volatile char locals[worker ? *(size_t *)bytes : 1];
    for (size_t i = sizeof locals; i > 4096; i -= 4096) locals[i - 1] = 1;
    nanosleep(&(struct timespec){.tv_nsec = 100000}, NULL);
}

static void workers_have_a_pthreads_stack_or_more(void) {
    spinpark_pool *roomy;
    spinpark_pool_options options = {sizeof options, .threads = 2, .stack_size = 40 << 20};
    OK(spinpark_pool_run(pool, 100, use_stack, &(size_t){3 << 20}));
    OK(spinpark_pool_create(&options, &roomy));
    OK(spinpark_pool_run(roomy, 100, use_stack, &(size_t){32 << 20}));
    OK(spinpark_pool_destroy(roomy));
}

static pthread_key_t key;
static int uses;

static void use_and_come_again(void *unused) {
    (void)unused;
    run_job(FE_TONEAREST);
    check_a_product(pool);
    NULL_IS(spinpark_pool_run(pool, 1, NULL, NULL), "task");
    NULL_IS(spinpark_pool_park(NULL), "pool");
    if (++uses < 5) pthread_setspecific(key, &key);
}

static void *use_until_the_end(void *unused) {
    use_and_come_again(unused);
    return NULL;
}

static void calls_work_in_every_pass_of_a_destructor(void) {
    pthread_t thread;
    assert(!pthread_key_create(&key, use_and_come_again));
    assert(!pthread_create(&thread, NULL, use_until_the_end, NULL) && !pthread_join(thread, NULL));
    assert(uses == 5);
}

int main(void) {
    pool = new_pool(2);
    the_versions_agree();
    tasks_round_as_their_caller_does();
    a_woken_pool_runs_nested_jobs_in_the_callers_mode();
    a_signal_blocked_later_waits_for_the_host();
    workers_have_a_pthreads_stack_or_more();
    calls_work_in_every_pass_of_a_destructor();
    OK(spinpark_pool_destroy(pool));
    puts("the library is a good guest");
}
