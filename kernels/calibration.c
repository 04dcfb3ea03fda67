/* The file has a line for each comparison, such as "139 FedAvg(f64, f64, dense)". */
#include "kernels/calibration.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/text.h"

#if defined(FA_WITHOUT_BLAS)
#define SOFTWARE ""
#else
#include <cblas.h>
#define SOFTWARE openblas_get_config() /* with its version, and the core that it has detected */
#endif

enum {
    MAX_PERCENT = 1000000
};

/* On x86 it is the vendor, family and model. The list of features is cut off, as it changes with Linux. */
static fa_name name_cpu(void)
{
    fa_name name = {""};
    FILE *file = fopen("/sys/devices/system/cpu/modalias", "re");
    if (file) {
        char *features = fgets(name.text, sizeof name.text, file) ? strstr(name.text, ":feature") : name.text;
        if (features) {
            *features = '\0';
        }
        fclose(file);
    }
    return name;
}

/* FNV-1a. */
static uint64_t hash_text(uint64_t hash, const char *text)
{
    for (; *text; text++) {
        hash = (hash ^ (unsigned char)*text) * UINT64_C(0x100000001b3);
    }
    return hash;
}

fa_path fa_calibration_path(void)
{
    const char *cache = getenv("XDG_CACHE_HOME");
    bool has_cache = cache && cache[0] == '/';
    const char *base = has_cache ? cache : getenv("HOME");
    uint64_t machine = hash_text(hash_text(UINT64_C(0xcbf29ce484222325), name_cpu().text), SOFTWARE);
    fa_path path;
    int length = snprintf(path.text, sizeof path.text, "%s%s/fedagg/kernels-" FA_VERSION "-%016" PRIx64,
                          base ? base : "", has_cache ? "" : "/.cache", machine);
    if (path.text[0] != '/' || !base || length >= (int)sizeof path.text) {
        path.text[0] = '\0';
    }
    return path;
}

static bool parse_line(char *line, fa_comparison *comparison)
{
    char *name;
    unsigned long percent = strtoul(line, &name, 10);
    char *end = strchr(name, '\n');
    if (percent == 0 || percent > MAX_PERCENT || *name != ' ' || !end) {
        return false;
    }
    *end = '\0';
    *comparison = (fa_comparison){fa_name_of("%s", name + 1), (unsigned)percent};
    return true;
}

fa_calibration fa_calibration_load(const char *path)
{
    fa_calibration loaded = {.count = 0};
    FILE *file = fopen(path, "re");
    if (!file) {
        return loaded;
    }
    char line[sizeof(fa_name)];
    while (loaded.count < FA_MAX_COMPARISONS && fgets(line, sizeof line, file)) {
        if (!parse_line(line, &loaded.comparisons[loaded.count++])) {
            loaded.count = 0;
            break;
        }
    }
    fclose(file);
    return loaded;
}

fa_calibration_text fa_calibration_format(const fa_calibration *calibration)
{
    fa_calibration_text lines = {""};
    for (size_t i = 0; i < calibration->count; i++) {
        const fa_comparison *row = &calibration->comparisons[i];
        FA_APPEND(lines.text, "%s%u %s", i > 0 ? "\n" : "", row->blas_percent, row->kernel.text);
    }
    return lines;
}

const fa_comparison *fa_calibration_find(const fa_calibration *calibration, const char *kernel)
{
    for (size_t i = 0; i < calibration->count; i++) {
        if (strcmp(calibration->comparisons[i].kernel.text, kernel) == 0) {
            return &calibration->comparisons[i];
        }
    }
    return NULL;
}
