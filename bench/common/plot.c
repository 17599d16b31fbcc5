#include "bench/common/plot.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "bench/common/file.h"
#include "bench/common/heat_map.h"
#include "bench/common/report.h"
#include "bench/common/svg.h"

// In pixels.
enum { ROW = 24, AXIS = 36, BARS_LEFT = 210, BARS_WIDTH = 340 };
enum {
  PANEL_COLUMNS = 3,
  PANEL_WIDTH = 256,
  PANEL_GAP = 32,
  PANEL_HEIGHT = 124,
  CURVE_HEIGHT = 64
};

// A longer bar ends in a point, so that one case cannot flatten the others.
#define LONGEST_BAR 5.0

// A case's latest figure.
typedef struct entry {
  const bench_run *run;
  const bench_figure *figure;
} entry;

typedef struct chart {
  FILE *out;
  const bench_run *first, *last;
  entry *entries;
  size_t count;
  bool has_heat_map;  // Its points are not among the entries.
} chart;

static void collect(chart *plot, const bench_strings *cases) {
  for (const bench_run *run = plot->first; run <= plot->last; ++run) {
    for (size_t i = 0; i < run->count && bench_runs_compare(run, plot->last); ++i) {
      const bench_figure *figure = bench_run_find(run, run->figures[i].name);
      if (!figure || (cases->count && !bench_strings_contain(cases, figure->name))) continue;
      if (bench_heat_map_is_point(figure->name)) {
        plot->has_heat_map |= run == plot->last;
        continue;
      }
      size_t at = 0;
      while (at < plot->count && strcmp(plot->entries[at].figure->name, figure->name) != 0) ++at;
      if (at == plot->count)
        plot->entries = bench_resize(plot->entries, ++plot->count, sizeof(entry));
      plot->entries[at] = (entry){run, figure};
    }
  }
}

static bench_cell amount(double value, const char *unit) {
  if (value >= 1000 && strcmp(unit, "GFLOP/s") == 0) {
    value /= 1000;
    unit = "TFLOP/s";
  }
  return bench_cell_number(value, (value < 100) + (value < 10), strcmp(unit, "us") ? unit : "µs");
}

static bool has_bar(const chart *plot, const entry *item) {
  return strcmp(item->run->commit, plot->last->commit) == 0 &&
         !isnan(bench_figure_ratio(item->figure));
}

static void draw_bar(const chart *plot, const bench_figure *figure, double y, double scale) {
  const double ratio = bench_figure_ratio(figure);
  const double length = fmin(ratio, LONGEST_BAR) * scale;
  const double right = BARS_LEFT + BARS_WIDTH;
  bench_svg_text(plot->out, BARS_LEFT - 10, y + 16, "end", 25, figure->name);
  fprintf(plot->out, "<path d=\"M%d %.1fh%.1fl%d 8l%d 8H%dz\" class=\"%s\"/>\n", BARS_LEFT, y + 4,
          length, ratio > LONGEST_BAR ? 8 : 0, ratio > LONGEST_BAR ? -8 : 0, BARS_LEFT,
          ratio >= 1 ? "ahead" : "behind");
  const bench_cell cells[] = {bench_cell_format("%.*f×", ratio < 10 ? 2 : 0, ratio),
                              amount(figure->ours, ""), amount(figure->peer, figure->unit)};
  const bench_cell both = bench_cell_format("%s vs %s", cells[1].text, cells[2].text);
  bench_svg_text(plot->out, right + 56, y + 16, "bold end", 8, cells[0].text);
  bench_svg_text(plot->out, right + 70, y + 16, "dim", 38, both.text);
  bench_svg_text(plot->out, BENCH_SVG_WIDTH - BENCH_SVG_MARGIN + 8, y + 16, "dim end",
                 strlen(both.text) > 17 ? 14 : 22,
                 figure->peer_name + (strncmp(figure->peer_name, "cublas ", 7) == 0 ? 7 : 0));
}

static double draw_ratios(const chart *plot) {
  size_t bars = 0;
  double longest = 1.25;
  bool all_cublas = true;
  for (size_t i = 0; i < plot->count; ++i) {
    if (!has_bar(plot, &plot->entries[i])) continue;
    ++bars;
    longest = fmax(longest, fmin(bench_figure_ratio(plot->entries[i].figure), LONGEST_BAR));
    all_cublas &= strncmp(plot->entries[i].figure->peer_name, "cublas", 6) == 0;
  }
  const bench_run *last = plot->last;
  const bench_cell note = bench_cell_format(
      "%s%s · %s · commit %s · %.10s · %s", last->card,
      strcmp(last->driver, "emulator") == 0 ? " (CPU times)" : "", last->mode, last->commit,
      last->time, bars ? "above 1.0×, Tideline is better" : "no case has a peer");
  const double top =
      bench_svg_heading(plot->out, 0, last->program,
                        bars && all_cublas ? "Tideline against cuBLAS in its fastest form"
                                           : "Tideline against its peer",
                        note.text);
  if (bars == 0) return top;

  const int halves = (int)ceil(longest * 2);
  const double scale = 2.0 * BARS_WIDTH / halves;
  const double height = (double)bars * ROW;
  for (int half = 0; half <= halves; half += halves > 6 ? 2 : 1) {
    const double x = BARS_LEFT + half * scale / 2;
    const bench_cell tick = bench_cell_format("%.1f×", half / 2.0);
    bench_svg_line(plot->out, x, top, 0, height, "grid");
    bench_svg_text(plot->out, x, top + height + 18, half == 2 ? "bold mid" : "dim mid", 8,
                   tick.text);
  }
  double y = top;
  for (size_t i = 0; i < plot->count; ++i) {
    if (!has_bar(plot, &plot->entries[i])) continue;
    draw_bar(plot, plot->entries[i].figure, y, scale);
    y += ROW;
  }
  bench_svg_line(plot->out, BARS_LEFT + scale, top - 3, 0, height + 6, "par");
  return y + AXIS;
}

// The run's figure for the case of `latest`, if the two compare.
static const bench_figure *point_of(const chart *plot, const bench_run *run,
                                    const bench_figure *latest) {
  const bench_figure *figure =
      bench_runs_compare(run, plot->last) ? bench_run_find(run, latest->name) : NULL;
  return figure && strcmp(figure->unit, latest->unit) == 0 ? figure : NULL;
}

static double score_of(const bench_figure *figure, bool peer) {
  if (peer && isnan(bench_figure_ratio(figure))) return NAN;
  return bench_figure_score(figure, peer ? figure->peer : figure->ours);
}

static void draw_panel(const chart *plot, const entry *item, double left, double top) {
  const bench_figure *latest = item->figure;
  const bench_run *first = NULL;
  size_t points = 0;
  double best = 0;
  for (const bench_run *run = plot->first; run <= plot->last; ++run) {
    const bench_figure *figure = point_of(plot, run, latest);
    if (!figure) continue;
    if (points++ == 0) first = run;
    best = fmax(best, fmax(score_of(figure, false), score_of(figure, true)));
  }
  if (!first) return;
  const double base = top + 28 + CURVE_HEIGHT;
  const bench_cell value = isfinite(latest->throughput)
                               ? amount(latest->throughput, latest->throughput_unit)
                               : amount(latest->ours, latest->unit);
  bench_svg_text(plot->out, left, top + 14, "bold", 19, latest->name);
  bench_svg_text(plot->out, left + PANEL_WIDTH, top + 14, "dim end", 16, value.text);
  bench_svg_line(plot->out, left, base, PANEL_WIDTH, 0, "grid");
  if (points > 1) bench_svg_text(plot->out, left, base + 15, "dim", 18, first->commit);
  bench_svg_text(plot->out, left + PANEL_WIDTH, base + 15, "dim end", 18, item->run->commit);
  const double step = points > 1 ? PANEL_WIDTH / (double)(points - 1) : 0;
  for (int peer = 1; peer >= 0; --peer) {
    fprintf(plot->out, "<polyline class=\"%s\" points=\"", peer ? "peer" : "ours");
    size_t index = 0;
    for (const bench_run *run = first; run <= plot->last; ++run) {
      const bench_figure *figure = point_of(plot, run, latest);
      if (!figure) continue;
      const double x = left + step * (double)index++;
      const double y = base - score_of(figure, peer) / best * CURVE_HEIGHT;
      if (isfinite(y)) fprintf(plot->out, "%.1f,%.1f ", x, y);
    }
    fputs("\"/>\n", plot->out);
  }
  fprintf(plot->out, "<circle cx=\"%.1f\" cy=\"%.1f\" r=\"3.5\" class=\"ahead\"/>\n",
          left + PANEL_WIDTH, base - score_of(latest, false) / best * CURVE_HEIGHT);
}

static double draw_history(const chart *plot, double y) {
  y = bench_svg_heading(
      plot->out, y, plot->last->program, "throughput, run by run",
      "Tideline is solid and its peer dashed. Each scale starts at zero, and higher "
      "is better. The figure is the latest.");
  for (size_t i = 0; i < plot->count; ++i) {
    const size_t column = i % PANEL_COLUMNS;
    if (column == 0) y += PANEL_HEIGHT;
    draw_panel(plot, &plot->entries[i],
               BENCH_SVG_MARGIN + (double)column * (PANEL_WIDTH + PANEL_GAP), y - PANEL_HEIGHT);
  }
  return y;
}

bool bench_plot(const char *path, const bench_history *history, const bench_run *last,
                const bench_strings *cases, bool ratios_only, bench_error *error) {
  chart plot = {.first = history->runs, .last = last};
  collect(&plot, cases);
  if (plot.count == 0 && !plot.has_heat_map) {
    return bench_refuse(error, "there is no correct result to draw in %s", path);
  }
  char *body = NULL;
  size_t size = 0;
  plot.out = bench_require_stream(open_memstream(&body, &size));
  double width = BENCH_SVG_WIDTH;
  double height = draw_ratios(&plot);
  if (plot.has_heat_map) height = bench_heat_map_draw(plot.out, last, height, &width);
  if (!ratios_only) height = draw_history(&plot, height);
  fclose(plot.out);
  const bool ok = bench_svg_save(path, body, width, height, error);
  free(body);
  free(plot.entries);
  return ok;
}
