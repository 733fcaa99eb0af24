// The Rust half's interface: src/exports.rs. A function that returns false has printed why.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct spinpark_store;
struct spinpark_runner;

struct spinpark_place {
    size_t address, whole_bytes, offset;
    bool constant;
};

struct spinpark_tensor {
    bool present;
    uint32_t type_id;
    size_t shape[4], strides[4];
    bool contiguous;
    void *data;
    size_t bytes;
    const struct spinpark_store *store;
    struct spinpark_place place;
};

enum spinpark_op { SPINPARK_MUL_MAT, SPINPARK_MUL_MAT_ID, SPINPARK_GET_ROWS, SPINPARK_FLASH_ATTN_EXT };

struct spinpark_node {
    enum spinpark_op op;
    bool wide_activations;
    float parameters[3];
    struct spinpark_tensor result, inputs[6];
};

struct spinpark_openmp {
    void (*parallel)(void (*)(void *), void *, unsigned, unsigned);
    int (*thread_number)(void);
};

// Our version and kernels, or why there are none to use.
const char *spinpark_ggml_describe(bool *usable);

// Whether memory has room for a weight, beside those admitted since the last store was made.
bool spinpark_ggml_admits(const char *name, size_t bytes);

struct spinpark_store *spinpark_ggml_store_new(void);
void spinpark_ggml_store_free(struct spinpark_store *);
bool spinpark_ggml_store_write(const struct spinpark_store *, struct spinpark_place, const void *, size_t);
bool spinpark_ggml_store_read(const struct spinpark_store *, struct spinpark_place, void *, size_t);
void spinpark_ggml_store_clear(const struct spinpark_store *, uint8_t value);
void spinpark_ggml_store_keep_original(const struct spinpark_store *, struct spinpark_place);

bool spinpark_ggml_supports(const struct spinpark_node *);

// Without OpenMP, a runner starts threads of its own.
struct spinpark_runner *spinpark_ggml_runner_new(const struct spinpark_openmp *);
void spinpark_ggml_runner_free(struct spinpark_runner *);
bool spinpark_ggml_runner_compute(struct spinpark_runner *, struct spinpark_node *, size_t threads);
void spinpark_ggml_runner_rest(const struct spinpark_runner *);
