// Compares a model's logits before and after the back end is loaded.
// Usage: [MEMORY_IS_SHORT=1] logits BACKEND MODEL [LORA]
#include <string.h>

#include "check.h"
#include "llama.h"
#include "log.h"

enum { PROMPT = 19, TOKENS = 23, VOCABULARY = 300 };

// Both sides round activations, each in its own way. A wrong product gives an error near 1.
static const double MOST_DENSE_ERROR = 2e-4, MOST_QUANTIZED_ERROR = 1e-2;

// That rounding can also tip a close choice between two experts.
enum { MOST_REROUTED_TOKENS = 2 };

struct run {
    float logits[TOKENS][VOCABULARY];
    int our_products, other_products, fused_attentions;
    const struct ggml_tensor *embedding;
    bool embedding_copied, quantized, routed;
};

static bool inspect(struct ggml_tensor *node, bool asking, void *data) {
    struct run *run = data;
    run->fused_attentions += node->op == GGML_OP_FLASH_ATTN_EXT;
    if (node->op == GGML_OP_GET_ROWS && !strcmp(node->src[0]->name, "token_embd.weight")) run->embedding = node->src[0];
    if (node->op == GGML_OP_MUL_MAT && !strcmp(node->src[0]->name, "token_embd.weight")) {
        run->embedding_copied |= node->src[0] != run->embedding;
    }
    if ((node->op == GGML_OP_MUL_MAT || node->op == GGML_OP_MUL_MAT_ID) && strstr(node->src[0]->name, ".weight")) {
        // A weight that is copied out for ggml's kernels is in another buffer by now.
        bool ours = !strcmp(ggml_backend_buffer_name(node->src[0]->buffer), "Spinpark");
        ++*(ours ? &run->our_products : &run->other_products);
        run->quantized |= ggml_is_quantized(node->src[0]->type);
        run->routed |= node->op == GGML_OP_MUL_MAT_ID;
    }
    return false;
}

static struct llama_model *load(const char *path, enum llama_load_mode mode) {
    struct llama_model_params options = llama_model_default_params();
    options.load_mode = mode;
    struct llama_model *model = llama_model_load_from_file(path, options);
    CHECK(model && llama_vocab_n_tokens(llama_model_get_vocab(model)) == VOCABULARY);
    return model;
}

// A prompt, and then single tokens.
static void evaluate(struct llama_model *model, const char *lora, int threads, struct run *run) {
    struct llama_context_params options = llama_context_default_params();
    options.n_ctx = 256;
    options.n_threads = options.n_threads_batch = threads;
    options.cb_eval = inspect;
    options.cb_eval_user_data = run;
    struct llama_context *context = llama_init_from_model(model, options);
    CHECK(context);
    if (lora) {
        struct llama_adapter_lora *adapter = llama_adapter_lora_init(model, lora);
        CHECK(adapter && !llama_set_adapters_lora(context, &adapter, 1, &(float){1}));
    }

    llama_token tokens[TOKENS];
    int8_t wanted[TOKENS];
    for (int i = 0; i < TOKENS; i++) tokens[i] = (i * 37 + 5) % VOCABULARY, wanted[i] = true;
    for (int first = 0, count = PROMPT; first < TOKENS; first += count, count = 1) {
        CHECK(!llama_decode(context, (struct llama_batch){.n_tokens = count, .token = tokens + first, .logits = wanted}));
        memcpy(run->logits[first], llama_get_logits(context), count * sizeof *run->logits);
    }
    llama_free(context);
}

int main(int argc, char **argv) {
    CHECK(argc == 3 || argc == 4);
    const char *backend = argv[1], *path = argv[2], *lora = argv[3];
    static struct run stock, ours, unmapped, again;
    llama_log_set(log_errors, NULL);
    llama_backend_init();

    struct llama_model *model = load(path, LLAMA_LOAD_MODE_MMAP);
    evaluate(model, lora, 2, &stock);
    llama_model_free(model);

    CHECK(ggml_backend_load(backend));
    struct llama_model *first = load(path, LLAMA_LOAD_MODE_MMAP), *second = load(path, LLAMA_LOAD_MODE_NONE);
    evaluate(first, lora, 2, &ours);
    evaluate(second, lora, 2, &unmapped);
    llama_model_free(first);
    evaluate(second, lora, 1, &again);
    llama_model_free(second);

    double error = squared_error(*ours.logits, *stock.logits, TOKENS * VOCABULARY);
    printf("%s%s: %d products, squared error %.1e\n", path, lora ? " with LoRA" : "", ours.our_products, error);
    double most_error = stock.quantized ? MOST_QUANTIZED_ERROR : MOST_DENSE_ERROR;
    int far_tokens = 0;
    for (int i = 0; i < TOKENS; i++) far_tokens += !(squared_error(ours.logits[i], stock.logits[i], VOCABULARY) < most_error);
    CHECK(far_tokens <= (stock.routed && stock.quantized ? MOST_REROUTED_TOKENS : 0));
    CHECK(ours.our_products > 0 && ours.our_products + ours.other_products == stock.other_products);
    CHECK(!ours.other_products == !getenv("MEMORY_IS_SHORT"));
    CHECK(ours.fused_attentions > 0 && ours.fused_attentions == stock.fused_attentions);
    CHECK(!ours.embedding_copied);
    CHECK(!memcmp(ours.logits, unmapped.logits, sizeof ours.logits));
    CHECK(!memcmp(ours.logits, again.logits, sizeof ours.logits));
}
