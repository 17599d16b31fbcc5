#include "base/trace_file.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/math.h"
#include "base/trace_event.h"

enum { BUFFER_SIZE = 64 << 10, FLUSH_INTERVAL_NS = 10 * 1000 * 1000, LAST_WORDS_SIZE = 256 };

// Viewers give up on more, and a server that was left tracing must not fill its disk.
#define MOST_BYTES (1024 * TL_MIB)

// Each write starts over the ending that the one before it left.
static const char ENDING[] = "\n]\n";
enum { ENDING_SIZE = sizeof ENDING - 1 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;  // Guards `file`.
static struct {
  bool open, ended;  // An ended file stays open, so that no other process replaces it.
  bool exiting;      // No later flush can be counted on.
  int descriptor;
  uint64_t size, limit;  // The size leaves the ending out.
  uint64_t flushed_at;
  size_t elements, buffered;
  char buffer[BUFFER_SIZE + ENDING_SIZE];
} file;

static bool write_at_end(const char *bytes, size_t size) {
  for (size_t done = 0; done < size;) {
    const ssize_t written =
        pwrite(file.descriptor, bytes + done, size - done, (off_t)(file.size + done));
    if (written == 0 || (written < 0 && errno != EINTR)) {
      return false;
    }
    done += written > 0 ? (size_t)written : 0;
  }
  return true;
}

static bool write_buffer(void) {
  memcpy(file.buffer + file.buffered, ENDING, ENDING_SIZE);
  const bool written = write_at_end(file.buffer, file.buffered + ENDING_SIZE);
  file.size += written ? file.buffered : 0;
  file.buffered = 0;
  file.flushed_at = tl_now_ns();
  return written;
}

static void flush_locked(void) {
  if (file.buffered && !write_buffer()) {
    // The old ending needs no new room on the disk.
    (void)(write_buffer() && ftruncate(file.descriptor, (off_t)(file.size + ENDING_SIZE)) == 0);
    file.ended = true;
  }
}

static bool is_due(void) { return tl_now_ns() - file.flushed_at > FLUSH_INTERVAL_NS; }

static void add(const char *element, size_t size) {
  if (file.elements++) {
    file.buffer[file.buffered++] = ',';
  }
  file.buffer[file.buffered++] = '\n';
  memcpy(file.buffer + file.buffered, element, size);
  file.buffered += size;
}

static void end_at_limit(void) {
  const uint32_t process = (uint32_t)getpid();
  const tl_trace_event last = {TL_TRACE_INSTANT, "the trace is full", process,
                               .time_ns = tl_now_ns()};
  char text[TL_TRACE_EVENT_SIZE];
  add(text, tl_trace_event_format(&last, text));
  flush_locked();
  file.ended = true;
}

bool tl_trace_file_append(const char *element, size_t size) {
  const int callers_errno = errno;
  pthread_mutex_lock(&lock);
  if (file.open && !file.ended) {
    if (file.size + file.buffered + size + LAST_WORDS_SIZE > file.limit) {
      end_at_limit();
    } else {
      add(element, size);
    }
    if (file.buffered > BUFFER_SIZE - 2 * TL_TRACE_EVENT_SIZE || file.exiting || is_due()) {
      flush_locked();
    }
  }
  const bool alive = file.open && !file.ended;
  pthread_mutex_unlock(&lock);
  errno = callers_errno;
  return alive;
}

void tl_trace_file_flush(bool now) {
  const int callers_errno = errno;
  pthread_mutex_lock(&lock);
  if (now || is_due()) {
    flush_locked();
  }
  pthread_mutex_unlock(&lock);
  errno = callers_errno;
}

// The lock may be this thread's own, if a signal handler has called exit().
__attribute__((destructor)) static void flush_at_exit(void) {
  if (tl_mutex_lock_until(&lock, tl_deadline(100 * 1000 * 1000))) {
    flush_locked();
    file.exiting = true;
    pthread_mutex_unlock(&lock);
  }
}

// Fails with EWOULDBLOCK if another process has the file. A file system may have no locks at all.
static bool claim(const char *path) {
  file.descriptor = open(path, O_WRONLY | O_CREAT | O_CLOEXEC | O_NONBLOCK | O_NOCTTY, 0666);
  if (file.descriptor < 0) {
    return false;
  }
  file.size = file.elements = 0;
  file.buffer[0] = '[';
  file.buffered = 1;
  if ((flock(file.descriptor, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK) && write_buffer() &&
      ftruncate(file.descriptor, (off_t)(file.size + ENDING_SIZE)) == 0) {
    return true;
  }
  const int cause = errno;
  close(file.descriptor);
  file.buffered = 0;
  errno = cause;
  return false;
}

static tl_status open_locked(const char *path) {
  // A write beyond the process's limit would kill it.
  struct rlimit allowed = {RLIM_INFINITY, RLIM_INFINITY};
  (void)getrlimit(RLIMIT_FSIZE, &allowed);
  file.limit = tl_min(MOST_BYTES, allowed.rlim_cur);
  errno = EFBIG;
  file.open = file.limit >= TL_TRACE_EVENT_SIZE && claim(path);
  char own[PATH_MAX + 16];
  if (!file.open && errno == EWOULDBLOCK) {
    const char *dot = strrchr(path, '.');
    const char *extension = dot && !strchr(dot, '/') ? dot : strchr(path, '\0');
    (void)snprintf(own, sizeof own, "%.*s.%d%s", (int)(extension - path), path, (int)getpid(),
                   extension);
    file.open = claim(path = own);
  }
  char cause[128];
  return file.open ? TL_OK
                   : TL_FAIL(TL_IO_ERROR, "TIDELINE_TRACE: could not write '%.512s': %s", path,
                             errno == ESPIPE || errno == EINVAL || errno == ENXIO
                                 ? "it is not a regular file"
                                 : strerror_r(errno, cause, sizeof cause));
}

tl_status tl_trace_file_open(const char *path) {
  pthread_mutex_lock(&lock);
  const tl_status status = open_locked(path);
  pthread_mutex_unlock(&lock);
  return status;
}

void tl_trace_file_abandon(void) {
  pthread_mutex_init(&lock, NULL);
  if (file.open) {
    close(file.descriptor);
  }
  file.open = file.ended = false;
  file.buffered = 0;
}
