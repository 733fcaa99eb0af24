// Loading through LD_PRELOAD. Where ggml's CPU back end is linked in, as it is by default, most of
// llama.cpp's tools never look at GGML_BACKEND_PATH. All of them call one of these functions, though.
#include <dlfcn.h>

#include "shim.h"

// The host's own function. A library that was opened privately is seen only from its caller.
static void *original(const char *name, const void *caller) {
    void *next = dlsym(RTLD_NEXT, name), *library = library_holding(caller);
    return next || library == RTLD_DEFAULT ? next : dlsym(library, name);
}

static void call_and_load(const char *name, const void *caller) {
    static bool loaded;
    void (*function)(void) = original(name, caller);
    void *(*load)(const char *) = original("ggml_backend_load", caller);
    Dl_info self;
    // First, since it may load the other back ends only while there are none.
    if (function) function();
    if (!loaded && load && dladdr(&loaded, &self)) {
        loaded = true;
        load(self.dli_fname);
    }
}

#pragma GCC visibility push(default)

void llama_backend_init(void) { call_and_load(__func__, __builtin_return_address(0)); }

void ggml_backend_load_all(void) { call_and_load(__func__, __builtin_return_address(0)); }

#pragma GCC visibility pop
