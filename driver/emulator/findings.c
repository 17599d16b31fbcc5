// The log of findings.
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "driver/emulator/machine.h"

static tl_emulator_finding kept[TL_EMULATOR_FINDINGS_KEPT];
static uint64_t count;

const char *tl_emulator_finding_name(tl_emulator_finding_kind kind) {
#define KIND(name) [TL_FINDING_##name] = #name
  static const char *const names[] = {
      KIND(RACE),           KIND(HOST_RACE),        KIND(USE_BEFORE_ALLOC),
      KIND(USE_AFTER_FREE), KIND(UNORDERED_FREE),   KIND(OUT_OF_BOUNDS),
      KIND(BAD_FREE),       KIND(UNRECORDED_EVENT), KIND(BAD_HANDLE),
      KIND(WRONG_CONTEXT),  KIND(ZERO_SIZE),        KIND(PAGEABLE_COPY),
      KIND(SPLIT_COPY),     KIND(BAD_LAUNCH),       KIND(LEAK),
      KIND(MISUSE),
  };
  return (size_t)kind < TL_COUNT_OF(names) && names[kind] ? names[kind] : "UNKNOWN";
}

void tl_emu_report(tl_emulator_finding_kind kind, const char *format, ...) {
  tl_emulator_finding finding = {.kind = kind};
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(finding.message, sizeof finding.message, format, arguments);
  va_end(arguments);
  tl_make_printable(finding.message);
  for (char *end = finding.message; (end = strchr(end, '\n'));) {
    *end = '?';
  }
  if (count < TL_EMULATOR_FINDINGS_KEPT) {
    kept[count] = finding;
  }
  count++;
  if (tl_emu.settings.report != EMU_REPORT_LOG) {
    fprintf(stderr, "tideline emulator: %s: %s\n", tl_emulator_finding_name(kind), finding.message);
  }
  if (tl_emu.settings.report == EMU_REPORT_ABORT) {
    abort();
  }
}

void tl_emu_findings_reset(void) { count = 0; }

uint64_t tl_emulator_finding_count(void) {
  EMU_LOCKED();
  return count;
}

tl_status tl_emulator_get_finding(uint64_t index, tl_emulator_finding *out_finding) {
  TL_REQUIRE(out_finding);
  const size_t size = out_finding->struct_size;
  TL_TRY(tl_emu_check_struct_size("tl_emulator_finding", size, sizeof *out_finding));
  EMU_LOCKED();
  const uint64_t available = tl_min(count, TL_EMULATOR_FINDINGS_KEPT);
  if (index >= available) {
    return TL_FAIL(TL_OUT_OF_RANGE, "no finding with index %" PRIu64 ": the log holds %" PRIu64,
                   index, available);
  }
  *out_finding = kept[index];
  out_finding->struct_size = size;
  return TL_OK;
}

void tl_emulator_clear_findings(void) {
  EMU_LOCKED();
  tl_emu_findings_reset();
}
