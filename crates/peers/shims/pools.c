// The two C pools behind one signature.
#include <pthreadpool.h>
#include <stddef.h>

typedef void (*task_fn)(void *job, size_t index);

void run_openmp_static(int threads, task_fn task, void *job, size_t tasks) {
#pragma omp parallel for num_threads(threads) schedule(static)
    for (size_t index = 0; index < tasks; index++) task(job, index);
}

void run_openmp_dynamic(int threads, task_fn task, void *job, size_t tasks) {
#pragma omp parallel for num_threads(threads) schedule(dynamic)
    for (size_t index = 0; index < tasks; index++) task(job, index);
}

void run_pthreadpool(int threads, task_fn task, void *job, size_t tasks) {
    static pthreadpool_t pool;
    if (!pool) pool = pthreadpool_create(threads);
    pthreadpool_parallelize_1d(pool, task, job, tasks, 0);
}
