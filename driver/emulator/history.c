// The accesses that have run, by slot, for finding those that a later one does not follow.
//
// Of two accesses to the same range from one slot only the later is kept: whatever does not follow
// the earlier does not follow the later either. Each of the two orders has logs of its own.
#include <stdlib.h>

#include "driver/emulator/asked.h"
#include "driver/emulator/memory.h"

// Beyond this, a log forgets its oldest record although someone may still race with it.
#define MAX_RECORDS 65536
#define PRUNE_EVERY 64

typedef struct record {
  emu_node node;  // Its weight is its tick.
  tl_dlist link;
  const char *what;
  emu_origin *origin;
  uint64_t buffer;  // In the asked order, its number. Otherwise 0.
} record;

typedef struct access_log {
  emu_node *tree;
  tl_dlist by_tick;  // Oldest first. Set up by the first record.
  uint32_t count, until_prune;
} access_log;

typedef enum order { ACTUAL, ASKED, ORDERS } order;

static access_log logs[ORDERS][EMU_MAX_SLOTS][2];  // Reads, then writes.

static void unlink_record(access_log *log, record *item) {
  tl_emu_tree_remove(&log->tree, &item->node);
  tl_dlist_remove(&item->link);
  tl_emu_origin_release(item->origin);
  log->count--;
}

static void forget_until(access_log *log, uint64_t tick, uint32_t max_count) {
  TL_DLIST_EACH(link, &log->by_tick) {
    record *item = TL_CONTAINER(link, record, link);
    if (item->node.weight > tick && log->count <= max_count) {
      break;
    }
    unlink_record(log, item);
    free(item);
  }
}

// The last tick of the slot that every access still to come will follow.
static uint64_t oldest_needed_tick(order in, uint32_t slot) {
  uint64_t tick = in == ASKED ? tl_emu_asked_floor(slot) : tl_emu_seen(&tl_emu.host, slot);
  for (uint32_t other = 1; other < tl_emu_slot_end(); other++) {
    const emu_op *oldest = tl_emu_slot_stream(other)->first;
    if (oldest) {
      tick = tl_min(tick, tl_emu_seen(in == ASKED ? &oldest->asked : &oldest->timestamp, slot));
    }
  }
  return tick;
}

static void add_record(order in, const emu_access *access, uint64_t buffer) {
  const emu_epoch at = access->timestamp->at;
  access_log *log = &logs[in][at.slot][access->write];
  if (log->count == 0) {
    tl_dlist_init(&log->by_tick);
  }
  record *item = (record *)tl_emu_tree_equal(log->tree, &access->range);
  if (item && item->node.weight == at.tick) {
    return;
  }
  if (item) {
    unlink_record(log, item);
  } else if (!(item = malloc(sizeof *item))) {
    return;
  }
  if (log->until_prune-- == 0) {
    log->until_prune = PRUNE_EVERY;
    forget_until(log, oldest_needed_tick(in, at.slot), MAX_RECORDS);
  }
  *item = (record){.node = {.range = access->range, .weight = at.tick},
                   .what = access->what,
                   .origin = tl_emu_origin_retain(access->origin),
                   .buffer = buffer};
  tl_emu_tree_insert(&log->tree, &item->node);
  tl_dlist_append(&log->by_tick, &item->link);
  log->count++;
}

void tl_emu_report_race(const emu_access *access, const emu_access *other, bool is_free) {
  if (tl_emu_race_is_known(access->origin, other->origin)) {
    return;
  }
  const uint32_t slot = access->timestamp->at.slot;
  const uint32_t other_slot = other->timestamp->at.slot;
  const bool with_host = slot == EMU_HOST_SLOT || other_slot == EMU_HOST_SLOT;
  const tl_emulator_finding_kind race = with_host ? TL_FINDING_HOST_RACE : TL_FINDING_RACE;
  const char *verb = access->write ? "writes" : "reads";
  uint64_t byte = 0;
  tl_emu_overlap(&access->range, &other->range, &byte);
  tl_emu_report(
      is_free ? TL_FINDING_UNORDERED_FREE : race,
      "%s on %s%s %s %s, but is not ordered after %s on %s%s, which %s %s; they meet at 0x%" PRIx64,
      access->what, tl_emu_slot_name(slot),
      tl_emu_origin_text(access->origin, byte, access->write).text, is_free ? "frees" : verb,
      tl_emu_range_text(&access->range).text, other->what, tl_emu_slot_name(other_slot),
      tl_emu_origin_text(other->origin, byte, other->write).text, other->write ? "writes" : "reads",
      tl_emu_range_text(&other->range).text, byte);
}

// A record of another buffer is from an earlier use of the memory, and is dropped.
static const record *find_unseen(access_log *log, const emu_range *range, uint64_t tick,
                                 uint64_t buffer) {
  record *item = NULL;
  while ((item = (record *)tl_emu_tree_find(log->tree, range, tick)) && item->buffer != buffer) {
    unlink_record(log, item);
    free(item);
  }
  return item;
}

static bool check(order in, const emu_access *access, uint64_t buffer, bool is_free) {
  for (uint32_t slot = 0; slot < tl_emu_slot_end(); slot++) {
    const uint64_t unseen = tl_emu_seen(access->timestamp, slot) + 1;
    for (int writes = 1; writes >= !access->write; writes--) {
      const record *other = find_unseen(&logs[in][slot][writes], &access->range, unseen, buffer);
      if (other) {
        const emu_timestamp when = {.at.slot = slot};
        tl_emu_report_race(
            access, &(emu_access){&when, other->what, other->node.range, writes, other->origin},
            is_free);
        return true;
      }
    }
  }
  return false;
}

bool tl_emu_history_check(const emu_access *access, bool is_free) {
  return check(ACTUAL, access, 0, is_free);
}

void tl_emu_history_record(const emu_access *access) { add_record(ACTUAL, access, 0); }

void tl_emu_history_check_asked(emu_op *op, const emu_range *range, bool write, uint64_t buffer) {
  if (tl_emu_asked_is_whole()) {
    const emu_access access = {&op->asked, op->what, *range, write, op->origin};
    op->reported = op->reported || check(ASKED, &access, buffer, false);
    add_record(ASKED, &access, buffer);
  }
}

static void forget_range(access_log *log, const emu_range *range) {
  for (record *item; (item = (record *)tl_emu_tree_find(log->tree, range, 0));) {
    unlink_record(log, item);
    free(item);
  }
}

void tl_emu_history_forget(const emu_range *range) {
  for (order in = 0; in < ORDERS; in++) {
    for (uint32_t slot = 0; slot < tl_emu_slot_end(); slot++) {
      forget_range(&logs[in][slot][0], range);
      forget_range(&logs[in][slot][1], range);
    }
  }
}

void tl_emu_history_reset(void) {
  const emu_range everything = tl_emu_dense(0, UINT64_MAX);
  tl_emu_history_forget(&everything);
}
