// A plug-in that uses Spinpark, for reload.c.
#include <stdlib.h>

#include "check.h"

static spinpark_pool *lasting;

// The loader's lock is held here, and a new thread needs it.
__attribute__((constructor)) static void load(void) {
    if (getenv("POOL_IN_CONSTRUCTOR")) {
        OK(spinpark_pool_destroy(new_pool(2)));
        lasting = new_pool(3);
        check_a_product(lasting);
    }
}

__attribute__((destructor)) static void unload(void) {
    if (lasting) OK(spinpark_pool_destroy(lasting));
}

void use(void) {
    spinpark_pool *pool = new_pool(2);
    check_a_product(lasting ? lasting : pool);
    NULL_IS(spinpark_pool_park(NULL), "pool");
    OK(spinpark_pool_destroy(pool));
}
