/* What Debian's header lacks, and an executor that starts a thread for each task. */
#include <assert.h>
#include <pthread.h>
#include <pthreadpool.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>

typedef size_t z;

struct executor {
    int (*num_threads)(void *host);
    void (*schedule)(void *host, void *context, void (*task)(void *));
};

pthreadpool_t pthreadpool_create_v2(struct executor *, void *host, z most_threads);
bool pthreadpool_update_executor(pthreadpool_t, struct executor *, void *host);
void pthreadpool_release_executor_threads(pthreadpool_t);
z pthreadpool_set_threads_count(pthreadpool_t, z);
void pthreadpool_parallelize_1d_with_thread(pthreadpool_t, void (*)(void *, z, z), void *, z, uint32_t);

struct host { int threads; atomic_int scheduled; };
struct task { void (*run)(void *); void *context; };

static int count_threads(void *host) { return ((struct host *)host)->threads; }

static void *run_task(void *pointer) {
    struct task task = *(struct task *)pointer;
    free(pointer);
    task.run(task.context);
    return NULL;
}

static void start_thread(void *host, void *context, void (*run)(void *)) {
    struct task *task = malloc(sizeof *task);
    *task = (struct task){run, context};
    ((struct host *)host)->scheduled++;
    pthread_t thread;
    assert(pthread_create(&thread, NULL, run_task, task) == 0 && pthread_detach(thread) == 0);
}

static struct executor spawning = {count_threads, start_thread};
