// What the shim's files share.
#pragma once

#include "core.h"
#include "ggml-backend-impl.h"

#define NAME "Spinpark"

// host.c

#ifdef HAS_SOURCE_PRECISION
#define NEWER_HOST_FUNCTIONS(X) X(ggml_prec_get_src)
#else
#define NEWER_HOST_FUNCTIONS(X)
#endif

#define HOST_FUNCTIONS(X)                                                                       \
    X(ggml_abort) X(ggml_backend_buffer_init) X(ggml_backend_buft_is_host)                      \
    X(ggml_backend_cpu_buffer_type) X(ggml_backend_dev_by_type) X(ggml_graph_n_nodes)           \
    X(ggml_graph_node) X(ggml_is_contiguous) X(ggml_nbytes) NEWER_HOST_FUNCTIONS(X)

// Looked up at load and not linked, so that any ggml can open us and be told why we decline.
extern struct host {
#define DECLARE(name) __typeof__(name) *name;
    HOST_FUNCTIONS(DECLARE)
#undef DECLARE
    const struct spinpark_openmp *openmp;
} host;

// A handle for dlsym. Hosts such as Python load ggml privately, so the global scope may lack it.
void *library_holding(const void *address);

// Fills `host` from the library that holds `caller`, and logs whether we can serve it.
bool join_host(const void *caller);

// buffer.c

extern struct ggml_backend_buffer_type weight_buffer_type;

// The tensor that owns the bytes: itself, unless it is a view.
static inline const struct ggml_tensor *whole(const struct ggml_tensor *tensor) {
    return tensor->view_src ? tensor->view_src : tensor;
}

// Null unless the tensor has been allocated in a buffer of ours.
const struct spinpark_store *store_of(const struct ggml_tensor *);
struct spinpark_place place_of(const struct ggml_tensor *, size_t offset);

// nodes.c

bool supports_node(const struct ggml_tensor *);
bool compute_node(struct spinpark_runner *, const struct ggml_tensor *, size_t threads);
