// The process's trace file: a JSON array that is whole after every write, so that a program which
// is killed, or never closes its device, still leaves one that opens.
//
// Its lock is taken last, and nothing here allocates or changes errno.
#ifndef BASE_TRACE_FILE_H_
#define BASE_TRACE_FILE_H_

#include "base/status.h"

// Replaces the file. If another process is writing it, the name gets this one's id before its
// extension. Once for each process.
tl_status tl_trace_file_open(const char *path);

// Adds an element of at most TL_TRACE_EVENT_SIZE bytes. False once the file has ended, because it
// is full or a write has failed.
bool tl_trace_file_append(const char *element, size_t size);

// Without `now`, only if the last write was over 10 ms ago.
void tl_trace_file_flush(bool now);

// For the child of a fork: forgets the file and all that has not been written to it.
void tl_trace_file_abandon(void);

#endif  // BASE_TRACE_FILE_H_
