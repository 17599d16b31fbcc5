// The drawing primitives that the charts share. Lengths are in pixels.
#ifndef BENCH_COMMON_SVG_H_
#define BENCH_COMMON_SVG_H_

#include <stdio.h>

#include "bench/common/error.h"

enum { BENCH_SVG_WIDTH = 880, BENCH_SVG_MARGIN = 24 };

// Shows at most `limit` characters, and only those that XML allows. `style` lists CSS classes.
void bench_svg_text(FILE *out, double x, double y, const char *style, size_t limit,
                    const char *text);

void bench_svg_line(FILE *out, double x, double y, double across, double down, const char *style);

// Draws a title and a note from `y` down, and returns the height at which they end.
double bench_svg_heading(FILE *out, double y, const char *program, const char *title,
                         const char *note);

// Puts the body on a page with the style sheet. The file is replaced only once the new one is
// whole.
bool bench_svg_save(const char *path, const char *body, double width, double height,
                    bench_error *error);

#endif  // BENCH_COMMON_SVG_H_
