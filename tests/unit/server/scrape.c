#include "scrape.h"

#include <math.h>
#include <stdlib.h>

#include "tests/unit/unit.h"

fa_meter *meter_with(const char *accessors, const char *measurements)
{
    fa_error err;
    fa_meter *meter = fa_meter_create(&(fa_meter_options){accessors, measurements, NULL}, &err);
    assert_non_null(meter);
    return meter;
}

double scrape(fa_meter *meter, const char *prefix)
{
    char *text = NULL;
    size_t size = 0;
    FILE *out = open_memstream(&text, &size);
    assert_non_null(out);
    fa_meter_write_metrics(meter, out);
    assert_int_equal(fclose(out), 0);

    double sum = -1;
    char *rest = text;
    while (rest) {
        const char *line = strsep(&rest, "\n");
        if (strncmp(line, prefix, strlen(prefix)) == 0) {
            sum = fmax(sum, 0) + strtod(strrchr(line, ' '), NULL);
        }
    }
    free(text);
    return sum;
}

uint64_t scrape_nanoseconds(fa_meter *meter, const char *prefix)
{
    double seconds = scrape(meter, prefix);
    assert_true(seconds >= 0);
    return (uint64_t)llround(seconds * 1e9);
}
