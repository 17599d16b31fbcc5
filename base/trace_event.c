#include "base/trace_event.h"

#include <string.h>

#include "base/text.h"

// Strings and fields stop this far from the end, which leaves room for all that must follow them.
enum { SLACK = 256 };

static char *put(char *out, const char *text) { return mempcpy(out, text, strlen(text)); }

static char *put_digits(char *out, uint64_t number, int at_least) {
  char digits[20];
  int count = 0;
  for (; number || count < at_least; number /= 10) {
    digits[count++] = (char)('0' + number % 10);
  }
  while (count) {
    *out++ = digits[--count];
  }
  return out;
}

static char *put_number(char *out, const char *before, uint64_t number) {
  return put_digits(put(out, before), number, 1);
}

static char *put_microseconds(char *out, const char *before, uint64_t ns) {
  return put_digits(put(put_number(out, before, ns / 1000), "."), ns % 1000, 3);
}

static char *put_string(char *out, const char *limit, const char *string) {
  *out++ = '"';
  for (const unsigned char *text = (const unsigned char *)string; *text && out < limit;) {
    const size_t length = tl_utf8_length(text);
    if (length == 0) {
      out = put(out, "\\ufffd");
    } else if (*text < ' ') {
      out = put(out, *text < 16 ? "\\u000" : "\\u001");
      *out++ = "0123456789abcdef"[*text % 16];
    } else {
      out = mempcpy(put(out, *text == '"' || *text == '\\' ? "\\" : ""), text, length);
    }
    text += length ? length : 1;
  }
  *out++ = '"';
  return out;
}

static char *put_fields(char *out, const char *limit, const tl_trace_field *fields) {
  out = put(out, ",\"args\":{");
  for (const tl_trace_field *field = fields; field->key && out < limit; ++field) {
    out = put_string(put(out, field == fields ? "" : ","), limit, field->key);
    out = field->text ? put_string(put(out, ":"), limit, field->text)
                      : put_number(out, ":", field->number);
  }
  return put(out, "}");
}

size_t tl_trace_event_format(const tl_trace_event *event, char out_text[TL_TRACE_EVENT_SIZE]) {
  const char *limit = out_text + TL_TRACE_EVENT_SIZE - SLACK;
  char *out = put(out_text, "{\"ph\":\"");
  *out++ = (char)event->phase;
  out = put_number(out, "\",\"pid\":", event->group);
  out = put_number(out, ",\"tid\":", event->track ? event->track : event->group);
  out = put_microseconds(out, ",\"ts\":", event->time_ns);
  if (event->phase == TL_TRACE_SLICE) {
    out = put_microseconds(out, ",\"dur\":", event->duration_ns);
  } else if (event->phase == TL_TRACE_FLOW_END) {
    out = put(out, ",\"bp\":\"e\"");  // The slice that encloses it, and not the next one.
  }
  if (event->id) {
    out = put_number(out, ",\"cat\":\"tideline\",\"id\":", event->id);
  }
  if (event->name) {
    out = put_string(put(out, ",\"name\":"), limit, event->name);
  }
  if (event->fields) {
    out = put_fields(out, limit, event->fields);
  }
  return (size_t)(put(out, "}") - out_text);
}
