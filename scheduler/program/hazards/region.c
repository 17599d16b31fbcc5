// Both tests come down to one question: can a sum of a few bounded multiples land in a window?
#include "scheduler/program/hazards/region.h"

#include "base/math.h"

typedef unsigned __int128 uint128;

// Any of 0, step, ..., times * step.
typedef struct term {
  uint64_t step, times;
} term;

// Asks for one value of each term, with a total from `low` to `high`. The greatest total fits in 64
// bits, since it is at most the extents of two regions.
typedef struct sum {
  term terms[4];  // By rising step; no step or times is 0.
  int count;
  uint64_t low, high;
} sum;

// The multiples of a term's step that the other terms could complete, by size alone.
typedef struct choices {
  uint64_t first, count;
} choices;

static uint64_t minus_or_zero(uint64_t a, uint64_t b) { return a > b ? a - b : 0; }

static uint64_t gcd(uint64_t a, uint64_t b) {
  while (b != 0) {
    const uint64_t rest = a % b;
    a = b;
    b = rest;
  }
  return a;
}

static void add_term(sum *s, uint64_t step, uint64_t times) {
  if (step == 0 || times == 0) {
    return;
  }
  int i = s->count++;
  for (; i > 0 && s->terms[i - 1].step > step; i--) {
    s->terms[i] = s->terms[i - 1];
  }
  s->terms[i] = (term){step, times};
}

static void remove_term(sum *s, int index) {
  s->count--;
  for (int i = index; i < s->count; i++) {
    s->terms[i] = s->terms[i + 1];
  }
}

// Removes terms without changing the answer.
static void simplify(sum *s) {
  // A step that cannot jump over the window only widens it.
  while (s->count > 0 && s->terms[0].step - 1 <= s->high - s->low) {
    s->low = minus_or_zero(s->low, s->terms[0].step * s->terms[0].times);
    remove_term(s, 0);
  }
  // A term that fills the gaps of a coarser one makes a single progression with it.
  for (int i = 0; i < s->count; i++) {
    term *fine = &s->terms[i];
    for (int j = i + 1; j < s->count;) {
      const uint64_t ratio = s->terms[j].step / fine->step;
      if (s->terms[j].step % fine->step == 0 && ratio - 1 <= fine->times) {
        fine->times += ratio * s->terms[j].times;
        remove_term(s, j);
      } else {
        j++;
      }
    }
  }
}

// False if the totals miss the window even modulo `modulus`: for a pitch, if the columns are apart.
static bool residues_meet(const sum *s, uint64_t modulus) {
  uint128 up = 0;
  uint128 down = 0;
  for (int i = 0; i < s->count; i++) {
    const uint64_t residue = s->terms[i].step % modulus;
    if (residue <= modulus / 2) {
      up += (uint128)residue * s->terms[i].times;
    } else {
      down += (uint128)(modulus - residue) * s->terms[i].times;
    }
  }
  return (s->high + down) % modulus <= up + down + (s->high - s->low);
}

// Tries each step, and the common divisor of each set of steps, as the modulus.
static bool all_residues_meet(const sum *s) {
  uint64_t divisors[16] = {0};  // Indexed by a set of terms, one bit each.
  for (unsigned set = 1; set < 1U << s->count; set++) {
    divisors[set] = gcd(s->terms[__builtin_ctz(set)].step, divisors[set & (set - 1)]);
    if (divisors[set] > 1 && !residues_meet(s, divisors[set])) {
      return false;
    }
  }
  return true;
}

static choices choices_of(const sum *s, int index) {
  uint64_t others = 0;
  for (int i = 0; i < s->count; i++) {
    others += i == index ? 0 : s->terms[i].step * s->terms[i].times;
  }
  const term t = s->terms[index];
  const uint64_t first = tl_ceil_div(minus_or_zero(s->low, others), t.step);
  return (choices){first, minus_or_zero(tl_min(t.times, s->high / t.step) + 1, first)};
}

// Whether (start + i * step) % modulus <= limit for some i from 0 to `times`. The values just after
// each wrap are the only new minima, and they are a progression modulo `step`, as in Euclid's
// algorithm. Start and step are below the modulus.
static bool dips_to(uint64_t limit, uint64_t start, uint64_t step, uint64_t times,
                    uint64_t modulus) {
  for (;;) {
    if (step > modulus / 2) {  // Walk backwards, so that the modulus at least halves.
      start = (uint64_t)((start + (uint128)step * times) % modulus);
      step = modulus - step;
    }
    const uint64_t wraps = (uint64_t)((start + (uint128)step * times) / modulus);
    if (start <= limit || step == 0 || wraps == 0) {
      return start <= limit;
    }
    const uint64_t drift = (step - modulus % step) % step;
    start = (start % step + drift) % step;
    times = wraps - 1;
    modulus = step;
    step = drift;
  }
}

// For each choice of the coarse term, the fine one has to have a multiple in what is left.
static bool two_terms_reach(const sum *s) {
  const uint64_t fine = s->terms[0].step;
  const uint64_t coarse = s->terms[1].step;
  const choices c = choices_of(s, 1);
  return c.count > 0 &&
         dips_to(s->high - s->low, (s->high - (c.first + c.count - 1) * coarse) % fine,
                 coarse % fine, c.count - 1, fine);
}

// The term to try value by value. Of four, fixing the coarsest leaves few choices for another,
// which keeps the search linear.
static int term_to_fix(const sum *s) {
  int best = s->count - 1;
  for (int i = 0; s->count == 3 && i < 2; i++) {
    if (choices_of(s, i).count < choices_of(s, best).count) {
      best = i;
    }
  }
  return best;
}

// NOLINTNEXTLINE(misc-no-recursion): each call has one term fewer.
static bool reaches(sum s, uint64_t *tries) {
  if (*tries == 0) {
    return true;
  }
  --*tries;
  simplify(&s);
  if (s.low == 0 || s.count == 0) {
    return s.low == 0;
  }
  if (s.count == 1) {
    return choices_of(&s, 0).count > 0;
  }
  if (s.count == 2) {
    return residues_meet(&s, s.terms[1].step) && two_terms_reach(&s);
  }
  if (!all_residues_meet(&s)) {
    return false;
  }
  const int fixed = term_to_fix(&s);
  const choices c = choices_of(&s, fixed);
  sum rest = s;
  remove_term(&rest, fixed);
  for (uint64_t i = 0; i < c.count; i++) {
    // From the middle, where the other terms have the most ways to complete the total.
    const uint64_t value = (c.first + (i + c.count / 2) % c.count) * s.terms[fixed].step;
    rest.low = minus_or_zero(s.low, value);
    rest.high = s.high - value;
    if (reaches(rest, tries)) {
      return true;
    }
  }
  return false;
}

// Only a search of pairs can use these up.
enum { FREE_TRIES = 1 << 19, TRIES_PER_ROW = 16 };

bool tl_regions_overlap(const tl_region *a, const tl_region *b) {
  const uint64_t b_last = tl_region_last(b);
  if (b_last < a->offset || tl_region_last(a) < b->offset) {
    return false;
  }
  // Walk forwards from a's first byte and backwards from b's last: the walks must meet.
  sum s = {.high = b_last - a->offset};
  s.low = minus_or_zero(s.high, (a->width - 1) + (b->width - 1));
  add_term(&s, a->pitch, a->rows - 1);
  add_term(&s, a->stride, a->count - 1);
  add_term(&s, b->pitch, b->rows - 1);
  add_term(&s, b->stride, b->count - 1);
  uint64_t tries = FREE_TRIES + TRIES_PER_ROW * (a->rows + a->count + b->rows + b->count);
  return reaches(s, &tries);
}

bool tl_region_overlaps_itself(const tl_region *region) {
  const uint64_t block_last = (region->rows - 1) * region->pitch + (region->width - 1);
  if (region->count == 1 || region->stride > block_last) {
    return false;
  }
  // Only the distance between two blocks matters, so test the first against all the others.
  tl_region first = *region;
  first.count = 1;
  tl_region others = *region;
  others.offset += region->stride;
  others.count--;
  return tl_regions_overlap(&first, &others);
}
