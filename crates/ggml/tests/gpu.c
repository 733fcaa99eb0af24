// Beside a GPU, the GPU gets exactly what it gets without us, and we take what is left.
// Usage: gpu BACKEND MODEL_WITH_EXPERTS
#include "model.h"
#include "mock_gpu.h"

enum { PARTIAL, CPU_MOE, NO_DEVICE, SETTINGS };

// Returns how many nodes the GPU ran.
static int run(const char *path, int setting, logits out) {
    struct llama_model_params options = llama_model_default_params();
    const struct llama_model_tensor_buft_override experts[] = {{"_exps", ggml_backend_cpu_buffer_type()}, {NULL}};
    ggml_backend_dev_t none[] = {NULL};
    if (setting == PARTIAL) options.n_gpu_layers = 2;
    if (setting == CPU_MOE) options.tensor_buft_overrides = experts;
    if (setting == NO_DEVICE) options.devices = none, options.n_gpu_layers = 0;
    struct llama_model *model = load(path, options);
    nodes_on_gpu = 0;
    evaluate(model, NULL, on_threads(2), out);
    llama_model_free(model);
    return nodes_on_gpu;
}

int main(int argc, char **argv) {
    CHECK(argc == 3);
    static logits stock[SETTINGS], ours;
    int nodes[SETTINGS];
    llama_log_set(log_errors, NULL);
    llama_backend_init();
    ggml_backend_register(&mock_entry);
    for (int setting = 0; setting < SETTINGS; setting++) nodes[setting] = run(argv[2], setting, stock[setting]);
    CHECK(nodes[PARTIAL] && nodes[CPU_MOE] && !nodes[NO_DEVICE] && ggml_backend_load(argv[1]));
    for (int setting = 0; setting < SETTINGS; setting++) {
        CHECK(run(argv[2], setting, ours) == nodes[setting]);
        check_near(argv[2], ours, stock[setting]);
    }
}
