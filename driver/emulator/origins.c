#include "driver/emulator/origins.h"

#include <stdio.h>
#include <stdlib.h>

#include "driver/emulator/machine.h"

typedef struct named_range {
  uint64_t begin, end;
  uint32_t command;
  bool write;
  char buffer[TL_LABEL_SIZE];
} named_range;

struct emu_origin {
  size_t refs;
  uint64_t id;
  char label[TL_LABEL_SIZE];
  size_t count;
  named_range ranges[];
};

static _Thread_local emu_origin *present;

emu_origin *tl_emu_present_origin(void) { return present; }

uint64_t tl_emu_origin_id(const emu_origin *origin) { return origin ? origin->id : 0; }

emu_origin *tl_emu_origin_retain(emu_origin *origin) {
  if (origin) {
    origin->refs++;
  }
  return origin;
}

void tl_emu_origin_release(emu_origin *origin) {
  if (origin && --origin->refs == 0) {
    free(origin);
  }
}

static void copy_label(char label[TL_LABEL_SIZE], const char *from) {
  snprintf(label, TL_LABEL_SIZE, "%s", from ? from : "");
}

void tl_emu_set_origin(uint64_t id, const char *label, const tl_origin_range *ranges,
                       size_t count) {
  emu_origin *origin = id ? malloc(sizeof *origin + count * sizeof(named_range)) : NULL;
  if (origin) {
    *origin = (emu_origin){.refs = 1, .id = id, .count = count};
    copy_label(origin->label, label);
    for (size_t i = 0; i < count; i++) {
      origin->ranges[i] =
          (named_range){ranges[i].begin, ranges[i].end, ranges[i].command, ranges[i].write, ""};
      copy_label(origin->ranges[i].buffer, ranges[i].buffer);
    }
  }
  EMU_LOCKED();
  tl_emu_origin_release(present);
  present = origin;
}

static const named_range *find_range(const emu_origin *origin, uint64_t byte, bool write) {
  const named_range *found = NULL;
  for (const named_range *range = origin->ranges; range < origin->ranges + origin->count; range++) {
    if (byte >= range->begin && byte < range->end &&
        (!found || (found->write != write && range->write == write))) {
      found = range;
    }
  }
  return found;
}

emu_origin_text tl_emu_origin_text(const emu_origin *origin, uint64_t byte, bool write) {
  emu_origin_text out = {""};
  if (!origin) {
    return out;
  }
  const named_range *range = find_range(origin, byte, write);
  char place[TL_LABEL_SIZE + 36] = "";
  if (range && range->buffer[0]) {
    snprintf(place, sizeof place, ", command %u, buffer \"%s\"", range->command, range->buffer);
  } else if (range) {
    snprintf(place, sizeof place, ", command %u", range->command);
  }
  if (origin->label[0]) {
    snprintf(out.text, sizeof out.text, " (submission \"%s\"%s)", origin->label, place);
  } else if (range) {
    snprintf(out.text, sizeof out.text, " (%s)", place + 2);
  }
  return out;
}

bool tl_emu_race_is_known(const emu_origin *a, const emu_origin *b) {
  static struct pair { uint64_t low, high; } recent[TL_EMULATOR_FINDINGS_KEPT];
  static size_t next;
  if (!a || !b) {
    return false;
  }
  const struct pair pair = {tl_min(a->id, b->id), tl_max(a->id, b->id)};
  for (size_t i = 0; i < TL_COUNT_OF(recent); i++) {
    if (recent[i].low == pair.low && recent[i].high == pair.high) {
      return true;
    }
  }
  recent[next++ % TL_COUNT_OF(recent)] = pair;
  return false;
}
