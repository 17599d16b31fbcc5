// One event of the Chrome trace format, which Perfetto reads, and its JSON text.
#ifndef BASE_TRACE_EVENT_H_
#define BASE_TRACE_EVENT_H_

#include "base/status.h"

typedef enum tl_trace_phase {
  TL_TRACE_BEGIN = 'B',
  TL_TRACE_END = 'E',
  TL_TRACE_SLICE = 'X',
  TL_TRACE_INSTANT = 'i',
  TL_TRACE_COUNTER = 'C',
  TL_TRACE_METADATA = 'M',
  // These may overlap, and are paired by their name and id.
  TL_TRACE_ASYNC_BEGIN = 'b',
  TL_TRACE_ASYNC_END = 'e',
  // An arrow through the slices that enclose the events of one id.
  TL_TRACE_FLOW_START = 's',
  TL_TRACE_FLOW_STEP = 't',
  TL_TRACE_FLOW_END = 'f',
} tl_trace_phase;

typedef struct tl_trace_field {
  const char *key;
  const char *text;  // NULL for a number.
  uint64_t number;
} tl_trace_field;

// An array that ends with a NULL key.
#define TL_TRACE_FIELDS(...) ((const tl_trace_field[]){__VA_ARGS__, {0}})

typedef struct tl_trace_event {
  tl_trace_phase phase;
  const char *name;       // May be NULL.
  uint32_t group, track;  // The format's process and thread.
  uint64_t time_ns, duration_ns;
  uint64_t id;                   // 0 for none.
  const tl_trace_field *fields;  // May be NULL.
} tl_trace_event;

enum { TL_TRACE_EVENT_SIZE = 4096 };

// Gives the length of the text, which has no NUL. It is valid JSON in any locale: strings that do
// not fit are cut, and bytes that are not UTF-8 become U+FFFD.
size_t tl_trace_event_format(const tl_trace_event *event, char out_text[TL_TRACE_EVENT_SIZE]);

#endif  // BASE_TRACE_EVENT_H_
