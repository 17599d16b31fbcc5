#include "bench/common/svg.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "bench/common/file.h"
#include "bench/common/json.h"
#include "bench/common/report.h"

enum { HEADING_HEIGHT = 68 };

// The chart has its own background: the viewer's colour scheme need not be the page's.
static const char kStyle[] =
    "<style>\n"
    "text{font:13px -apple-system,'Segoe UI',Helvetica,Arial,'DejaVu "
    "Sans',sans-serif;fill:#1f2328}\n"
    ".title{font-size:17px}.title,.bold{font-weight:600}.end{text-anchor:end}"
    ".mid{text-anchor:middle}.dim{fill:#59636e;font-size:12px}\n"
    ".page{fill:#fff;stroke:#d1d9e0}.grid{stroke:#d1d9e0}.par{stroke:#1f2328;stroke-width:1.5}\n"
    ".ahead{fill:#2f81f7}.behind{fill:#db7b2b}.ours{stroke:#2f81f7}"
    ".peer{stroke:#8b949e;stroke-dasharray:4 3}polyline{fill:none;stroke-width:2}\n"
    "@media(prefers-color-scheme:dark){text{fill:#f0f6fc}.dim{fill:#9198a1}"
    ".page{fill:#0d1117;stroke:#3d444d}.grid{stroke:#3d444d}.par{stroke:#f0f6fc}}\n"
    "</style>\n";

void bench_svg_text(FILE *out, double x, double y, const char *style, size_t limit,
                    const char *text) {
  fprintf(out, "<text x=\"%.1f\" y=\"%.1f\" class=\"%s\">", x, y, style);
  json_t *valid = bench_json_string(text);
  text = json_string_value(valid);
  for (size_t shown = 0; *text && shown < limit; ++shown) {
    size_t length = 1;
    while ((text[length] & 0xc0) == 0x80) ++length;
    // XML has no control characters, and no U+FFFE or U+FFFF.
    const bool banned = (unsigned char)*text < ' ' ||
                        (strncmp(text, "\xef\xbf", 2) == 0 && (unsigned char)text[2] >= 0xbe);
    if (shown + 1 == limit && text[length]) {
      fputs("…", out);
    } else if (banned || strchr("<>&", *text)) {
      fprintf(out, "&#%d;", banned ? 0xfffd : *text);
    } else {
      fwrite(text, 1, length, out);
    }
    text += length;
  }
  json_decref(valid);
  fputs("</text>\n", out);
}

void bench_svg_line(FILE *out, double x, double y, double across, double down, const char *style) {
  fprintf(out, "<path d=\"M%.1f %.1fl%.1f %.1f\" class=\"%s\"/>\n", x, y, across, down, style);
}

double bench_svg_heading(FILE *out, double y, const char *program, const char *title,
                         const char *note) {
  const bench_cell full = bench_cell_format("%s: %s", program, title);
  bench_svg_text(out, BENCH_SVG_MARGIN, y + 32, "title", 80, full.text);
  bench_svg_text(out, BENCH_SVG_MARGIN, y + 52, "dim", 130, note);
  return y + HEADING_HEIGHT;
}

bool bench_svg_save(const char *path, const char *body, double width, double height,
                    bench_error *error) {
  char *target = bench_file_resolve(path);
  const size_t size = strlen(target) + 32;
  char *draft = bench_alloc(size, 1);
  snprintf(draft, size, "%s.%d.tmp", target, (int)getpid());
  FILE *out = fopen(draft, "wx");
  bool ok = false;
  if (out) {
    ok = fprintf(
             out,
             "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"%.0f\" height=\"%.0f\" "
             "viewBox=\"0 0 %.0f %.0f\">\n%s<rect x=\".5\" y=\".5\" width=\"%.0f\" height=\"%.0f\" "
             "rx=\"6\" class=\"page\"/>\n%s</svg>\n",
             width, height, width, height, kStyle, width - 1, height - 1, body) > 0;
    ok = fclose(out) == 0 && ok && rename(draft, target) == 0;
  }
  if (!ok) bench_refuse(error, "cannot write %s: %s", path, strerror(errno));
  if (!ok && out) unlink(draft);
  free(draft);
  free(target);
  return ok;
}
