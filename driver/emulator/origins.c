#include "driver/emulator/origins.h"

#include <stdio.h>
#include <stdlib.h>

#include "driver/emulator/asked.h"
#include "driver/emulator/machine.h"

typedef struct named_range {
  uint64_t begin, end;
  uint64_t reach;   // The highest end of this range and those before it.
  uint64_t number;  // Of its buffer.
  uint32_t command;
  bool write;
  char buffer[TL_LABEL_SIZE];
} named_range;

struct emu_origin {
  size_t refs;
  uint64_t id;
  char label[TL_LABEL_SIZE];
  size_t count;
  named_range ranges[];  // By `begin`.
};

static _Thread_local emu_origin *present;

emu_origin *tl_emu_present_origin(void) { return present; }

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

static int compare_ranges(const void *left, const void *right) {
  const named_range *a = left, *b = right;
  return a->begin != b->begin ? (a->begin > b->begin) - (a->begin < b->begin)
                              : (a->command > b->command) - (a->command < b->command);
}

void tl_emu_set_origin(uint64_t id, const char *label, const tl_origin_range *ranges,
                       size_t count) {
  emu_origin *origin = id ? malloc(sizeof *origin + count * sizeof(named_range)) : NULL;
  if (origin) {
    *origin = (emu_origin){.refs = 1, .id = id, .count = count};
    copy_label(origin->label, label);
    for (size_t i = 0; i < count; i++) {
      origin->ranges[i] = (named_range){ranges[i].begin, ranges[i].end,
                                        .command = ranges[i].command, .write = ranges[i].write};
      copy_label(origin->ranges[i].buffer, ranges[i].buffer);
    }
    qsort(origin->ranges, count, sizeof(named_range), compare_ranges);
  }
  EMU_LOCKED();
  for (size_t i = 0; origin && i < count; i++) {
    named_range *range = &origin->ranges[i];
    range->reach = tl_max(range->end, i ? range[-1].reach : 0);
    range->number = tl_emu_buffer_at(range->begin);
  }
  tl_emu_origin_release(present);
  present = origin;
}

// Ranges that overlap are in one buffer.
bool tl_emu_origin_names(const emu_origin *origin, uint64_t byte, uint64_t *out_buffer) {
  size_t after = 0;
  for (size_t high = origin ? origin->count : 0; after < high;) {
    const size_t middle = after + (high - after) / 2;
    if (origin->ranges[middle].begin <= byte) {
      after = middle + 1;
    } else {
      high = middle;
    }
  }
  *out_buffer = after ? origin->ranges[after - 1].number : 0;
  return after && byte < origin->ranges[after - 1].reach;
}

// A lone range also answers for the memory that the library adds, such as a transfer's staging.
static const named_range *find_range(const emu_origin *origin, uint64_t byte, bool write) {
  const named_range *found = NULL;
  for (const named_range *range = origin->ranges; range < origin->ranges + origin->count; range++) {
    if (byte >= range->begin && byte < range->end &&
        (!found || (found->write != write && range->write == write))) {
      found = range;
    }
  }
  return !found && origin->count == 1 ? origin->ranges : found;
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
