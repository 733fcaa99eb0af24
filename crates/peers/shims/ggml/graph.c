// Starting ggml, and planning, running and freeing a graph.
#include "graph.h"

#include <stdlib.h>

static void ignore_log(enum ggml_log_level level, const char *text, void *data) {
    (void)level, (void)text, (void)data;
}

void shim_init(void) {
    ggml_log_set(ignore_log, NULL);
    ggml_cpu_init();
    // A build without vectors would be no fair peer.
    GGML_ASSERT(ggml_cpu_has_avx2() || ggml_cpu_has_neon());
}

struct owned *new_owned(size_t most_tensors) {
    struct owned *owned = calloc(1, sizeof *owned);
    GGML_ASSERT(owned);
    size_t size = most_tensors * ggml_tensor_overhead() + ggml_graph_overhead();
    owned->context = ggml_init((struct ggml_init_params){.mem_size = size, .no_alloc = true});
    owned->graph = ggml_new_graph(owned->context);
    return owned;
}

void plan_graph(struct owned *owned, int threads) {
    static struct ggml_threadpool *pool;
    struct ggml_threadpool_params params = ggml_threadpool_params_default(threads);
    if (!pool) pool = ggml_threadpool_new(&params);
    owned->plan = ggml_graph_plan(owned->graph, threads, pool);
    owned->plan.work_data = aligned_alloc(64, owned->plan.work_size / 64 * 64 + 64);
    GGML_ASSERT(owned->plan.work_data);
}

void shim_run(struct owned *owned) {
    GGML_ASSERT(ggml_graph_compute(owned->graph, &owned->plan) == GGML_STATUS_SUCCESS);
}

// Writes the graph's outputs one after another.
void shim_output(struct owned *owned, float *y) {
    for (int index = 0; index < ggml_graph_n_nodes(owned->graph); index++) {
        struct ggml_tensor *node = ggml_graph_node(owned->graph, index);
        if (!(node->flags & GGML_TENSOR_FLAG_OUTPUT)) continue;
        ggml_backend_tensor_get(node, y, 0, ggml_nbytes(node));
        y += ggml_nelements(node);
    }
}

void shim_free(struct owned *owned) {
    free(owned->plan.work_data);
    ggml_gallocr_free(owned->allocator);
    ggml_backend_buffer_free(owned->buffer);
    ggml_free(owned->context);
    free(owned);
}
