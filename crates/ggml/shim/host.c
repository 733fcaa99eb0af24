// Finding the host's functions and threads, and deciding whether to serve it.
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#include "shim.h"

struct host host;

// Not ggml's log: llama.cpp's tools hide its notes by default, and llama-bench its warnings too.
#define LOG(format, ...) fprintf(stderr, "spinpark: " format "\n", ##__VA_ARGS__)
#define DECLINE(...) (LOG("not in use: " __VA_ARGS__), false)

void *library_holding(const void *address) {
    Dl_info info;
    void *library = dladdr(address, &info) ? dlopen(info.dli_fname, RTLD_LAZY | RTLD_NOLOAD) : NULL;
    return library ? library : RTLD_DEFAULT;
}

static const char *ask(void *library, const char *function) {
    const char *(*answer)(void) = dlsym(library, function);
    return answer ? answer() : "unknown";
}

// ggml's structs change between commits of one version. A build abbreviates its commit.
static bool same_commit(const char *commit) {
    size_t digits = strspn(commit, "0123456789abcdef");
    return !*BUILT_FOR_COMMIT || !strncmp(commit, BUILT_FOR_COMMIT, digits);
}

// The runtime that ggml's CPU back end is linked with. LLVM's and Intel's have GNU's entry too.
static const struct spinpark_openmp *find_openmp(void) {
    static struct spinpark_openmp openmp;
    ggml_backend_dev_t cpu = host.ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU);
    if (!cpu) return NULL;
    void *library = library_holding(cpu->iface.init_backend);
    openmp.parallel = dlsym(library, "GOMP_parallel");
    openmp.thread_number = dlsym(library, "omp_get_thread_num");
    return openmp.parallel && openmp.thread_number ? &openmp : NULL;
}

bool join_host(const void *caller) {
    void *ggml = library_holding(caller);
    const char *version = ask(ggml, "ggml_version"), *commit = ask(ggml, "ggml_commit");
    if (strcmp(version, BUILT_FOR_VERSION) || !same_commit(commit)) {
        return DECLINE("built for ggml %s (commit %.9s), but this is %s (commit %s); install it again from this llama.cpp's source",
                       BUILT_FOR_VERSION, *BUILT_FOR_COMMIT ? BUILT_FOR_COMMIT : "unknown", version, commit);
    }
#define FIND(name) \
    if (!(host.name = dlsym(ggml, #name))) return DECLINE("this ggml does not export " #name);
    HOST_FUNCTIONS(FIND)

    // We would outrank the GPU's pinned memory, and prompts would no longer be offloaded.
    if (host.ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_GPU) ||
        host.ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_IGPU)) {
        return DECLINE("there is a GPU");
    }
    bool usable;
    const char *description = spinpark_ggml_describe(&usable);
    if (!usable) return DECLINE("%s", description);

    host.openmp = find_openmp();
    LOG("%s, on %s threads", description, host.openmp ? "the host's OpenMP" : "its own");
    return true;
}
