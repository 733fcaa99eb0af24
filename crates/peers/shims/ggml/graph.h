// What the products and attention share.
#pragma once
#include <ggml-alloc.h>
#include <ggml-backend.h>
#include <ggml-cpu.h>

// Tensors with their memory: weights, or a graph to run.
struct owned {
    struct ggml_context *context;
    ggml_backend_buffer_t buffer;
    // Holds the results of a graph's nodes, if `buffer` does not.
    ggml_gallocr_t allocator;
    // The weights, or a product's output.
    struct ggml_tensor *tensor;
    struct ggml_cgraph *graph;
    struct ggml_cplan plan;
};

struct owned *new_owned(size_t most_tensors);
void plan_graph(struct owned *owned, int threads);
void shim_free(struct owned *owned);
