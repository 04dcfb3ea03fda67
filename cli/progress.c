#include "cli/progress.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "core/checked.h"
#include "core/clock.h"
#include "core/names.h"

#define QUIET_START (500 * FA_MILLISECOND)
#define REDRAW_EVERY (100 * FA_MILLISECOND)
#define ERASE_TO_END "\x1b[K"

enum {
    FIGURES_WIDTH = 54,
    NARROWEST_BAR = 10,
    WIDEST_BAR = 40
};

bool fa_can_redraw(int fd)
{
    const char *terminal = getenv("TERM");
    return isatty(fd) && !(terminal && strcmp(terminal, "dumb") == 0);
}

/* One less than there are: writing in the last column can wrap the line. */
static int usable_columns(void)
{
    struct winsize size;
    return (ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80) - 1;
}

/* "[=====     ] ", or nothing if there is no room. Its width depends on the terminal alone, so it holds
 * still. */
static fa_name bar_of(double fraction, int columns)
{
    fa_name bar = {""};
    int room = columns - FIGURES_WIDTH - (int)strlen("[] ");
    if (room >= NARROWEST_BAR) {
        int width = room < WIDEST_BAR ? room : WIDEST_BAR;
        snprintf(bar.text, sizeof bar.text, "[%*s] ", width, "");
        memset(bar.text + 1, '=', (size_t)(fraction * width));
    }
    return bar;
}

static void draw(const fa_progress *progress, uint64_t total, uint64_t now)
{
    double fraction = (double)progress->done / (double)total;
    double rate = (double)(progress->done - progress->started_from) / fa_seconds(now - progress->started_at);
    uint64_t left = rate >= 1 ? (uint64_t)((double)(total - progress->done) / rate + 0.5) : 0;
    int columns = usable_columns();
    char line[256];
    snprintf(line, sizeof line, "%.50s%3d%%  %.12s of %.12s  %.12s/s  %lu:%02lu left",
             bar_of(fraction, columns).text, (int)(fraction * 100), fa_name_bytes(progress->done).text,
             fa_name_bytes(total).text, fa_name_bytes((uint64_t)rate).text, left / 60, left % 60);
    fprintf(stderr, "\r%.*s" ERASE_TO_END, columns, line);
}

void fa_progress_update(fa_progress *progress, uint64_t done, uint64_t total)
{
    if (!progress->enabled || total == 0) {
        return;
    }
    uint64_t now = fa_now();
    done = fa_min(done, total);
    if (progress->started_at == 0 || done < progress->done) { /* the first attempt, or another */
        progress->started_at = now;
        progress->started_from = done;
    }
    progress->done = done;
    bool due = now - progress->drawn_at >= REDRAW_EVERY || done == total;
    if (due && now - progress->started_at >= QUIET_START) {
        draw(progress, total, now);
        progress->drawn_at = now;
        progress->visible = true;
    }
}

void fa_progress_clear(fa_progress *progress)
{
    if (progress->visible) {
        fputs("\r" ERASE_TO_END, stderr);
        progress->visible = false;
    }
}
