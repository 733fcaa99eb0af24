// The registry entry, the device and the back end that ggml sees.
#include <stdlib.h>
#include <string.h>

#include "shim.h"

// A new context splits trial graphs, and turns fused attention off unless the CPU gets it in them.
// So we refuse attention from a scheduler's first question, about buffer types, until it first
// synchronises, as it does before it reserves memory for the real graphs.
enum stage { UNSCHEDULED, ON_TRIAL, SCHEDULED };

struct backend {
    struct ggml_backend base;
    // llama.cpp puts weights in the registered device's buffer type, and activations in that of a
    // back end's device. So each names a twin with the CPU's type, and no activation is copied.
    struct ggml_backend_device twin;
    enum stage stage;
    struct spinpark_runner *runner;
    size_t threads;
};

static struct ggml_backend_device device;

// Null for the registered device.
static struct backend *owner_of(ggml_backend_dev_t dev) { return dev->context; }

static const char *backend_name(ggml_backend_t backend) { return NAME; }

static void free_backend(ggml_backend_t backend) {
    spinpark_ggml_runner_free(((struct backend *)backend)->runner);
    free(backend);
}

static void set_threads(ggml_backend_t backend, int threads) {
    ((struct backend *)backend)->threads = threads > 0 ? threads : GGML_DEFAULT_N_THREADS;
}

static void synchronize(ggml_backend_t backend) { ((struct backend *)backend)->stage = SCHEDULED; }

static enum ggml_status compute_graph(ggml_backend_t backend, struct ggml_cgraph *graph) {
    struct backend *own = (struct backend *)backend;
    bool succeeded = true;
    for (int i = 0, nodes = host.ggml_graph_n_nodes(graph); succeeded && i < nodes; i++) {
        succeeded = compute_node(own->runner, host.ggml_graph_node(graph, i), own->threads);
    }
    spinpark_ggml_runner_rest(own->runner);
    return succeeded ? GGML_STATUS_SUCCESS : GGML_STATUS_FAILED;
}

static ggml_backend_t init_backend(ggml_backend_dev_t dev, const char *params) {
    static ggml_guid guid = {0x6b, 0x1e, 0xd4, 0x90, 0x37, 0xac, 0x4f, 0x52, 0x8e, 0x0d, 0xc3, 0x79, 0x25, 0xf8, 0xb1, 0x46};
    struct backend *own = malloc(sizeof *own);
    if (!own) return NULL;
    *own = (struct backend){
        .base = {
            .guid = &guid,
            .iface = {.get_name = backend_name, .free = free_backend, .synchronize = synchronize, .graph_compute = compute_graph},
            .device = &own->twin,
        },
        .twin = device,
        .runner = spinpark_ggml_runner_new(host.openmp),
        .threads = GGML_DEFAULT_N_THREADS,
    };
    own->twin.context = own;
    return &own->base;
}

static const char *device_name(ggml_backend_dev_t dev) { return NAME; }

static const char *device_description(ggml_backend_dev_t dev) { return spinpark_ggml_describe(&(bool){false}); }

static void device_memory(ggml_backend_dev_t dev, size_t *available, size_t *total) { *available = *total = 0; }

static enum ggml_backend_dev_type device_type(ggml_backend_dev_t dev) { return GGML_BACKEND_DEVICE_TYPE_ACCEL; }

static void device_properties(ggml_backend_dev_t dev, struct ggml_backend_dev_props *properties) {
    *properties = (struct ggml_backend_dev_props){.name = NAME, .description = device_description(dev), .type = device_type(dev)};
#ifdef HAS_MMAP_CAPABILITY
    properties->caps.mmap_support = true;
#endif
}

static ggml_backend_buffer_type_t buffer_type(ggml_backend_dev_t dev) {
    return owner_of(dev) ? host.ggml_backend_cpu_buffer_type() : &weight_buffer_type;
}

static bool supports_op(ggml_backend_dev_t dev, const struct ggml_tensor *node) {
    bool on_trial = owner_of(dev) && owner_of(dev)->stage == ON_TRIAL;
    return !(on_trial && node->op == GGML_OP_FLASH_ATTN_EXT) && supports_node(node);
}

static bool supports_buffer_type(ggml_backend_dev_t dev, ggml_backend_buffer_type_t type) {
    if (owner_of(dev) && owner_of(dev)->stage == UNSCHEDULED) owner_of(dev)->stage = ON_TRIAL;
    return type == &weight_buffer_type || host.ggml_backend_buft_is_host(type);
}

static const char *entry_name(ggml_backend_reg_t reg) { return NAME; }

static size_t count_devices(ggml_backend_reg_t reg) { return 1; }

static ggml_backend_dev_t get_device(ggml_backend_reg_t reg, size_t index) { return &device; }

static void *find_function(ggml_backend_reg_t reg, const char *name) {
    return strcmp(name, "ggml_backend_set_n_threads") ? NULL : set_threads;
}

static struct ggml_backend_reg entry = {
    .api_version = GGML_BACKEND_API_VERSION,
    .iface = {.get_name = entry_name, .get_device_count = count_devices, .get_device = get_device, .get_proc_address = find_function},
};

static struct ggml_backend_device device = {
    .iface = {
        .get_name = device_name,
        .get_description = device_description,
        .get_memory = device_memory,
        .get_type = device_type,
        .get_props = device_properties,
        .init_backend = init_backend,
        .get_buffer_type = buffer_type,
        .supports_op = supports_op,
        .supports_buft = supports_buffer_type,
    },
    .reg = &entry,
};

#pragma GCC visibility push(default)

// ggml asks this first, and carries on without us at 0. Some tools load their back ends twice.
int ggml_backend_score(void) {
    static bool asked, joined;
    if (!asked) {
        asked = true;
        joined = join_host(__builtin_return_address(0));
        weight_buffer_type.device = &device;
    }
    return joined;
}

ggml_backend_reg_t ggml_backend_init(void) { return &entry; }

#pragma GCC visibility pop
