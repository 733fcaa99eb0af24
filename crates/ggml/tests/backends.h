#pragma once

#include "check.h"
#include "ggml-backend.h"

// A CPU back end on two threads. We step aside on a reference.
static inline ggml_backend_t cpu_backend(bool is_reference) {
    ggml_backend_t backend = ggml_backend_init_by_name("CPU", NULL);
    ggml_backend_reg_t entry = ggml_backend_dev_backend_reg(ggml_backend_get_device(backend));
    ((ggml_backend_set_n_threads_t)ggml_backend_reg_get_proc_address(entry, "ggml_backend_set_n_threads"))(backend, 2);
    ((void (*)(ggml_backend_t, bool))ggml_backend_reg_get_proc_address(entry, "ggml_backend_cpu_set_use_ref"))(backend, is_reference);
    return backend;
}
