#include "base/lock_check.h"

atomic_bool tl_locks_are_counted;

static _Thread_local int held;

// A lock that is released may have been taken before the counting began.
void tl_count_lock_slowly(int change) { held = held + change < 0 ? 0 : held + change; }

bool tl_holds_shared_lock(void) { return held > 0; }
