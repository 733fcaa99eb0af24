// The buffer type for weights. A buffer is bare address space, and its tensors live in a store.
#include <stdlib.h>
#include <sys/mman.h>

#include "shim.h"

struct weight_buffer {
    void *base;
    struct spinpark_store *store;
};

static struct spinpark_store *store_in(ggml_backend_buffer_t buffer) {
    return ((struct weight_buffer *)buffer->context)->store;
}

const struct spinpark_store *store_of(const struct ggml_tensor *tensor) {
    ggml_backend_buffer_t buffer = whole(tensor)->buffer;
    // llama.cpp tries placements with empty buffers, which ggml makes without us.
    return buffer && buffer->buft == &weight_buffer_type && buffer->context ? store_in(buffer) : NULL;
}

struct spinpark_place place_of(const struct ggml_tensor *tensor, size_t offset) {
    const struct ggml_tensor *owner = whole(tensor);
    return (struct spinpark_place){
        .address = (size_t)owner->data,
        .whole_bytes = host.ggml_nbytes(owner),
        .offset = tensor->view_offs + offset,
        .constant = owner->buffer->usage == GGML_BACKEND_BUFFER_USAGE_WEIGHTS,
    };
}

static void free_buffer(ggml_backend_buffer_t buffer) {
    struct weight_buffer *own = buffer->context;
    spinpark_ggml_store_free(own->store);
    munmap(own->base, buffer->size);
    free(own);
}

static void *get_base(ggml_backend_buffer_t buffer) {
    return ((struct weight_buffer *)buffer->context)->base;
}

// These two cannot return an error, and going on would give wrong results.
static void set_tensor(ggml_backend_buffer_t buffer, struct ggml_tensor *tensor, const void *data, size_t offset, size_t size) {
    if (!spinpark_ggml_store_write(store_in(buffer), place_of(tensor, offset), data, size)) {
        host.ggml_abort(__FILE__, __LINE__, "spinpark: cannot write %s", tensor->name);
    }
}

static void get_tensor(ggml_backend_buffer_t buffer, const struct ggml_tensor *tensor, void *data, size_t offset, size_t size) {
    if (!spinpark_ggml_store_read(store_in(buffer), place_of(tensor, offset), data, size)) {
        host.ggml_abort(__FILE__, __LINE__, "spinpark: cannot read %s", tensor->name);
    }
}

static void clear(ggml_backend_buffer_t buffer, uint8_t value) {
    spinpark_ggml_store_clear(store_in(buffer), value);
}

static ggml_backend_buffer_t alloc_buffer(ggml_backend_buffer_type_t type, size_t size) {
    struct weight_buffer *own = malloc(sizeof *own);
    if (!own || (own->base = mmap(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)) == MAP_FAILED) {
        free(own);
        return NULL;
    }
    own->store = spinpark_ggml_store_new();
    struct ggml_backend_buffer_i functions = {
        .free_buffer = free_buffer, .get_base = get_base, .set_tensor = set_tensor, .get_tensor = get_tensor, .clear = clear,
    };
    return host.ggml_backend_buffer_init(type, functions, own, size);
}

static const char *get_name(ggml_backend_buffer_type_t type) { return NAME; }

static size_t get_alignment(ggml_backend_buffer_type_t type) { return 64; }

// With no `is_host`, every access comes through the functions above.
struct ggml_backend_buffer_type weight_buffer_type = {
    .iface = {.get_name = get_name, .alloc_buffer = alloc_buffer, .get_alignment = get_alignment},
};
