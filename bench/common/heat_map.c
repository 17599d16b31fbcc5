#include "bench/common/heat_map.h"

#include <math.h>
#include <stdlib.h>

#include "bench/common/report.h"
#include "bench/common/svg.h"

enum { LEFT = 136, CELL_WIDTH = 48, CELL_HEIGHT = 26, BOTTOM_MARGIN = 40 };

// A cell has its full colour at this ratio and at its inverse.
#define SATURATED_RATIO 1.5

// A layer (n, k) or a row count (m, 0).
typedef struct key {
  uint64_t first, second;
} key;

typedef struct axis {
  key *keys;
  size_t count;
} axis;

static bool parse_point(const char *name, key *out_layer, key *out_rows) {
  int length = 0;
  *out_rows = (key){0};
  // NOLINTNEXTLINE(cert-err34-c): a number that overflows only mislabels its cell.
  sscanf(name, BENCH_HEAT_MAP_NAME "%n", &out_layer->first, &out_layer->second, &out_rows->first,
         &length);
  return length > 0 && !name[length];
}

bool bench_heat_map_is_point(const char *name) {
  key layer, rows;
  return parse_point(name, &layer, &rows);
}

// The key's position along the axis. A new key goes at the end.
static size_t place(axis *along, key wanted) {
  for (size_t i = 0; i < along->count; ++i) {
    if (along->keys[i].first == wanted.first && along->keys[i].second == wanted.second) return i;
  }
  along->keys = bench_resize(along->keys, along->count + 1, sizeof(key));
  along->keys[along->count] = wanted;
  return along->count++;
}

// A point with no peer shows its own time, with no colour.
static void draw_cell(FILE *out, const bench_figure *figure, double x, double y) {
  const double ratio = bench_figure_ratio(figure);
  bench_cell text = bench_cell_number(figure->ours, figure->ours < 100, "");
  if (!figure->correct) {
    text = bench_cell_text("wrong");
  } else if (!isnan(ratio)) {
    text = bench_cell_number(ratio, 2, "");
    fprintf(out,
            "<rect x=\"%.0f\" y=\"%.0f\" width=\"%d\" height=\"%d\" class=\"%s\" "
            "fill-opacity=\"%.2f\"/>\n",
            x + 1, y + 1, CELL_WIDTH - 2, CELL_HEIGHT - 2, ratio >= 1 ? "ahead" : "behind",
            0.1 + 0.8 * fmin(fabs(log(ratio)) / log(SATURATED_RATIO), 1));
  }
  bench_svg_text(out, x + CELL_WIDTH / 2.0, y + 18, "mid", 7, text.text);
}

double bench_heat_map_draw(FILE *out, const bench_run *run, double top, double *width) {
  axis layers = {0};
  axis columns = {0};
  for (size_t i = 0; i < run->count; ++i) {
    key layer, rows;
    if (!parse_point(run->figures[i].name, &layer, &rows)) continue;
    draw_cell(out, &run->figures[i], LEFT + (double)place(&columns, rows) * CELL_WIDTH,
              top + (double)(place(&layers, layer) + 1) * CELL_HEIGHT);
  }
  bench_svg_text(out, LEFT - 10, top + 18, "dim end", 20, "n × k \\ rows");
  for (size_t i = 0; i < columns.count; ++i) {
    const bench_cell text = bench_cell_format("%" PRIu64, columns.keys[i].first);
    bench_svg_text(out, LEFT + ((double)i + 0.5) * CELL_WIDTH, top + 18, "bold mid", 7, text.text);
  }
  for (size_t i = 0; i < layers.count; ++i) {
    const key layer = layers.keys[i];
    const bench_cell text = bench_cell_format("%" PRIu64 " × %" PRIu64, layer.first, layer.second);
    bench_svg_text(out, LEFT - 10, top + (double)(i + 1) * CELL_HEIGHT + 18, "end", 16, text.text);
  }
  free(layers.keys);
  free(columns.keys);
  *width = fmax(*width, LEFT + (double)columns.count * CELL_WIDTH + BENCH_SVG_MARGIN);
  const double bottom = top + (double)(layers.count + 1) * CELL_HEIGHT;
  bench_svg_text(out, LEFT, bottom + 22, "dim", 130,
                 "Blue is ahead of the peer, and orange is behind. A cell with no colour has no "
                 "peer, and shows microseconds.");
  return bottom + BOTTOM_MARGIN;
}
