#include "base/profiler.h"

#include <errno.h>
#include <nvtx3/nvToolsExt.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/trace_file.h"

atomic_uint tl_profiler_sinks;

static pthread_mutex_t starting = PTHREAD_MUTEX_INITIALIZER;  // Guards setting the next three.
static bool watching_forks;
static uint32_t this_process;
static nvtxDomainHandle_t domain;

static _Thread_local uint32_t this_thread;  // 0 until the file has its name.

// Groups and tracks pose as processes and threads, with ids beyond any that Linux gives.
static _Atomic uint32_t last_id = 1 << 23;

static bool has(unsigned sink) {
  return atomic_load_explicit(&tl_profiler_sinks, memory_order_acquire) & sink;
}

static void write_event(const tl_trace_event *event) {
  char text[TL_TRACE_EVENT_SIZE];
  if (!tl_trace_file_append(text, tl_trace_event_format(event, text))) {
    atomic_fetch_and(&tl_profiler_sinks, ~TL_PROFILER_FILE);
  }
}

// Track 0 stands for the group itself.
static void write_name(uint32_t group, uint32_t track, const char *name) {
  write_event(&(tl_trace_event){TL_TRACE_METADATA, track ? "thread_name" : "process_name",
                                .group = group, .track = track,
                                .fields = TL_TRACE_FIELDS({"name", .text = name})});
}

// The file stays the parent's. The child starts one of its own if it opens a device.
static void leave_parent(void) {
  atomic_fetch_and(&tl_profiler_sinks, ~TL_PROFILER_FILE);
  pthread_mutex_init(&starting, NULL);
  tl_trace_file_abandon();
  this_process = this_thread = 0;
}

static tl_status start_file(const char *path) {
  if (!watching_forks && pthread_atfork(NULL, NULL, leave_parent) != 0) {
    return TL_FAIL(TL_OUT_OF_MEMORY, "out of host memory for a trace");
  }
  watching_forks = true;
  TL_TRY(tl_trace_file_open(path));
  this_process = (uint32_t)getpid();
  atomic_fetch_or(&tl_profiler_sinks, TL_PROFILER_FILE);
  write_name(this_process, 0, program_invocation_short_name);
  return TL_OK;
}

// A privileged program must not write files or load tools at its invoker's word.
static const char *setting(const char *name) {
  const char *value = secure_getenv(name);
  return value && *value ? value : NULL;
}

tl_status tl_profiler_add_group(const char *name, uint32_t *out_group) {
  pthread_mutex_lock(&starting);
  const char *path = setting("TIDELINE_TRACE");
  const tl_status status = path && !this_process ? start_file(path) : TL_OK;
  // NVTX has no way to ask whether a tool listens, but this is how the tools attach.
  if (!has(TL_PROFILER_NVTX) && setting("NVTX_INJECTION64_PATH")) {
    domain = nvtxDomainCreateA("Tideline");
    atomic_fetch_or(&tl_profiler_sinks, TL_PROFILER_NVTX);
  }
  pthread_mutex_unlock(&starting);
  *out_group = has(TL_PROFILER_FILE) ? ++last_id : 0;
  if (*out_group) {
    write_name(*out_group, 0, name);
  }
  return status;
}

uint32_t tl_profiler_add_track(uint32_t group, const char *name) {
  const uint32_t track = ++last_id;
  write_name(group, track, name);
  return track;
}

void tl_profiler_write(tl_trace_event event) {
  if (!has(TL_PROFILER_FILE)) {
    return;
  }
  if (!event.group) {
    if (!this_thread) {
      char name[16] = "";
      (void)prctl(PR_GET_NAME, name);
      this_thread = (uint32_t)syscall(SYS_gettid);
      write_name(this_process, this_thread, name);
    }
    event.group = this_process;
    event.track = this_thread;
  }
  event.time_ns = event.time_ns ? event.time_ns : tl_now_ns();
  write_event(&event);
}

void tl_profiler_begin(const char *action, const char *subject, const tl_trace_field *fields) {
  char name[256];
  (void)snprintf(name, sizeof name, subject && *subject ? "%s %s" : "%s", action, subject);
  if (has(TL_PROFILER_NVTX)) {
    nvtxDomainRangePushEx(domain, &(nvtxEventAttributes_t){.version = NVTX_VERSION,
                                                           .size = NVTX_EVENT_ATTRIB_STRUCT_SIZE,
                                                           .messageType = NVTX_MESSAGE_TYPE_ASCII,
                                                           .message.ascii = name});
  }
  tl_profiler_write((tl_trace_event){TL_TRACE_BEGIN, name, .fields = fields});
}

void tl_profiler_end(const tl_trace_field *fields) {
  tl_profiler_write((tl_trace_event){TL_TRACE_END, .fields = fields});
  if (has(TL_PROFILER_NVTX)) {
    nvtxDomainRangePop(domain);
  }
}

void tl_profiler_end_with(tl_status status) {
  tl_profiler_end(status == TL_OK ? NULL
                                  : TL_TRACE_FIELDS({"status", .text = tl_status_name(status)},
                                                    {"error", .text = tl_last_error()}));
}

void tl_profiler_flush(void) { tl_trace_file_flush(true); }

void tl_profiler_flush_if_due(void) { tl_trace_file_flush(false); }
