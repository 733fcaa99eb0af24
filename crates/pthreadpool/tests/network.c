/* Prints the network's exact scores, to be compared between two libraries. */
#include <assert.h>
#include <stdio.h>

#include "network.h"

int main(void) {
    const size_t threads[] = {1, 2, 3, 16};
    for (size_t i = 0; i < sizeof threads / sizeof *threads; i++) {
        float scores[CLASSES] = {0};
        pthreadpool_t pool = pthreadpool_create(threads[i]);
        xnn_runtime_t runtime = network(pool, scores);
        OK(xnn_invoke_runtime(runtime));
        for (int class = 0; class < CLASSES; class++) {
            assert(isnormal(scores[class]));
            printf("%zu threads, class %d: %a\n", threads[i], class, scores[class]);
        }
        OK(xnn_delete_runtime(runtime));
        pthreadpool_destroy(pool);
    }
}
