#pragma once

#include <string.h>

#include "check.h"
#include "llama.h"
#include "log.h"

enum { PROMPT = 35, TOKENS = 39, VOCABULARY = 300 };

// Both sides round activations, each in its own way. A wrong product gives an error near 1.
static const double MOST_DENSE_ERROR = 2e-4, MOST_QUANTIZED_ERROR = 1e-2;

// That rounding can also tip a close choice between two experts.
enum { MOST_REROUTED_TOKENS = 4 };

typedef float logits[TOKENS][VOCABULARY];

static inline struct llama_model *load(const char *path, struct llama_model_params options) {
    struct llama_model *model = llama_model_load_from_file(path, options);
    CHECK(model && llama_vocab_n_tokens(llama_model_get_vocab(model)) == VOCABULARY);
    return model;
}

static inline struct llama_context_params on_threads(int threads) {
    struct llama_context_params options = llama_context_default_params();
    options.n_ctx = 256;
    options.n_threads = options.n_threads_batch = threads;
    return options;
}

// A prompt, and then single tokens.
static inline void evaluate(struct llama_model *model, const char *lora, struct llama_context_params options, logits out) {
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
        memcpy(out[first], llama_get_logits(context), count * sizeof *out);
    }
    llama_free(context);
}

// Ours must be near stock's, and not the same, which would mean that we had taken nothing.
static inline void check_near(const char *path, logits ours, logits stock) {
    bool quantized = strstr(path, "-Q"), routed = strstr(path, "-moe");
    int far_tokens = 0;
    for (int i = 0; i < TOKENS; i++) {
        far_tokens += !(squared_error(ours[i], stock[i], VOCABULARY) < (quantized ? MOST_QUANTIZED_ERROR : MOST_DENSE_ERROR));
    }
    printf("%s: squared error %.1e\n", path, squared_error(*ours, *stock, TOKENS * VOCABULARY));
    CHECK(far_tokens <= (routed && quantized ? MOST_REROUTED_TOKENS : 0) && memcmp(ours, stock, sizeof(logits)));
}
