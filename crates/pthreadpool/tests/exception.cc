// Where a loop stays on the caller, an item's exception reaches it, in its own floating-point mode.
#include <pthreadpool.h>

#include <cassert>
#include <cfloat>
#include <initializer_list>

int main() {
    for (pthreadpool_t pool : {pthreadpool_t{}, pthreadpool_create(1)}) {
        size_t caught = 0;
        try {
            auto task = [](void *, size_t item) { if (item == 3) throw item; };
            pthreadpool_parallelize_1d(pool, task, nullptr, 5, PTHREADPOOL_FLAG_DISABLE_DENORMALS);
        } catch (size_t item) {
            caught = item;
        }
        volatile float smallest = FLT_MIN;
        assert(caught == 3 && smallest / 2 != 0);
        pthreadpool_destroy(pool);
    }
}
