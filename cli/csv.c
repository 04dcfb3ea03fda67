#include "cli/csv.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/compare.h"
#include "core/map.h"
#include "core/names.h"

/* Before each metric's name, so that none can be taken for another column, or for a formula. */
#define METRIC_PREFIX "metrics."

typedef struct {
    const fa_figure *figures;
    size_t count;
} metrics;

typedef struct {
    const char **names; /* sorted */
    size_t count;
} columns;

static size_t count_rows(const fa_history *history)
{
    return history->round_count + history->evaluation_count + history->client_count;
}

/* Rows are the rounds, then the evaluations, then the clients' records. */
static metrics metrics_of(const fa_history *history, size_t row)
{
    if (row < history->round_count) {
        return (metrics){history->rounds[row]->metrics, history->rounds[row]->metric_count};
    }
    row -= history->round_count;
    if (row < history->evaluation_count) {
        return (metrics){history->evaluations[row]->metrics, history->evaluations[row]->metric_count};
    }
    row -= history->evaluation_count;
    return (metrics){history->clients[row]->metrics, history->clients[row]->metric_count};
}

/* ---- Columns */

static bool collect_names(const fa_history *history, fa_map *names, fa_error *err)
{
    for (size_t row = 0; row < count_rows(history); row++) {
        metrics some = metrics_of(history, row);
        for (size_t i = 0; i < some.count; i++) {
            if (!fa_map_find(names, some.figures[i].name) && !fa_map_add(names, some.figures[i].name, err)) {
                return false;
            }
        }
    }
    return true;
}

static bool sort_names(const fa_map *names, columns *sorted, fa_error *err)
{
    sorted->names = calloc(names->count + 1, sizeof *sorted->names);
    if (!sorted->names) {
        return fa_fail_memory(err);
    }
    for (size_t i = 0; i < names->capacity; i++) {
        if (names->slots[i].key) {
            sorted->names[sorted->count++] = names->slots[i].key;
        }
    }
    qsort(sorted->names, sorted->count, sizeof *sorted->names, fa_compare_texts);
    return true;
}

/* ---- Cells. Each begins with its comma. */

/* Clients choose their own names and their metrics' names, and a spreadsheet would run a cell that looks like
 * a formula. One that splits at another separator ignores the quotes, so a cell may begin after any space or
 * punctuation that could be one. History.to_csv in Python has the same rule. */
static void put_text(const char *prefix, const char *text)
{
    printf(",\"%s", prefix);
    for (bool may_begin_cell = !*prefix; *text; text++) {
        unsigned char next = (unsigned char)*text;
        if (may_begin_cell && strchr("=+-@", next)) {
            putchar('\'');
        } else if (next == '"') {
            putchar('"');
        }
        putchar(next);
        may_begin_cell = next == ' ' || (next < 0x80 && ispunct(next) && !strchr("=+-@._'", next));
    }
    putchar('"');
}

static void put_real(double value)
{
    printf(",%s", fa_name_real(value).text);
}

static void put_flag(bool flag)
{
    fputs(flag ? ",true" : ",false", stdout);
}

static void end_row(const columns *all, metrics some)
{
    for (size_t column = 0; column < all->count; column++) {
        size_t i = 0;
        while (i < some.count && strcmp(some.figures[i].name, all->names[column]) != 0) {
            i++;
        }
        if (i < some.count) {
            put_real(some.figures[i].value);
        } else {
            putchar(',');
        }
    }
    putchar('\n');
}

/* ---- Rows, up to their metrics */

static void put_heading(const columns *all)
{
    fputs("kind,version,client,clients,weight,seconds,payload_bytes,timed_out,best", stdout);
    for (size_t i = 0; i < all->count; i++) {
        put_text(METRIC_PREFIX, all->names[i]);
    }
    putchar('\n');
}

static void put_round(const fa_round_summary *round)
{
    printf("round,%" PRIu64 ",,%" PRIu64, round->round, round->accepted);
    put_real(round->weight);
    put_real(round->seconds);
    printf(",%" PRIu64, round->payload_bytes);
    put_flag(round->timed_out);
    putchar(',');
}

static void put_evaluation(const fa_evaluation_summary *evaluation)
{
    printf("evaluation,%" PRIu64 ",,%" PRIu64, evaluation->version, evaluation->clients);
    put_real(evaluation->weight);
    fputs(",,", stdout);
    put_flag(evaluation->timed_out);
    put_flag(evaluation->best);
}

static void put_record(const fa_client_record *record)
{
    printf("%s,%" PRIu64, record->evaluated ? "evaluated" : "trained", record->version);
    put_text("", record->client);
    putchar(',');
    put_real(record->weight);
    fputs(",,", stdout);
    if (!record->evaluated) {
        printf("%" PRIu64, record->payload_bytes);
    }
    fputs(",,", stdout);
}

static void put_table(const fa_history *history, const columns *all)
{
    put_heading(all);
    size_t row = 0;
    for (size_t i = 0; i < history->round_count; i++) {
        put_round(history->rounds[i]);
        end_row(all, metrics_of(history, row++));
    }
    for (size_t i = 0; i < history->evaluation_count; i++) {
        put_evaluation(history->evaluations[i]);
        end_row(all, metrics_of(history, row++));
    }
    for (size_t i = 0; i < history->client_count; i++) {
        put_record(history->clients[i]);
        end_row(all, metrics_of(history, row++));
    }
}

bool fa_csv_print_history(const fa_history *history, fa_error *err)
{
    fa_map names = {0};
    columns all = {0};
    bool ok = collect_names(history, &names, err) && sort_names(&names, &all, err);
    if (ok) {
        put_table(history, &all);
    }
    free(all.names);
    fa_map_clear(&names);
    return ok;
}
