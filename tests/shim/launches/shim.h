// What matmul launches are told of their neighbours, which no result on the emulator shows.
#ifndef TESTS_SHIM_LAUNCHES_SHIM_H_
#define TESTS_SHIM_LAUNCHES_SHIM_H_

#ifdef __cplusplus
extern "C" {
#endif

// Starts anew to note the launches that this thread issues or adds to a graph.
void shim_watch_launches(void);

// A letter for each of the first 63: 'w' waits, 's' has a ready B, 'j' joins the launch before
// it, and 'b' is both of the last two. A capital may not start before that launch has ended.
const char *shim_watched_launches(void);

#ifdef __cplusplus
}
#endif

#endif  // TESTS_SHIM_LAUNCHES_SHIM_H_
