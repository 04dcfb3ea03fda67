#include "story.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#include "core/log.h"

static struct {
    uint64_t seed;
    bool told;
} story;

void story_begin(uint64_t seed, bool told)
{
    story.seed = seed;
    story.told = told;
}

__attribute__((format(printf, 2, 0))) static void say(const char *prefix, const char *format,
                                                      va_list arguments)
{
    fputs(prefix, stdout);
    vprintf(format, arguments);
    putchar('\n');
}

void story_tell(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    if (story.told) {
        say("", format, arguments);
    }
    va_end(arguments);
}

void story_fail(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    say("FAILED: ", format, arguments);
    va_end(arguments);
    printf("to see each step: simulate %" PRIu64 "\n", story.seed);
    fflush(stdout);
    _exit(1);
}

__typeof__(story_allocate) __real_realloc;

void *story_allocate(void *memory, size_t size)
{
    memory = __real_realloc(memory, size + 1);
    EXPECT(memory, "the simulation is out of memory");
    return memory;
}

/* The daemon's log joins the story. */
__typeof__(fa_log) __wrap_fa_log __attribute__((format(printf, 2, 3)));
__typeof__(fa_log) __wrap_fa_log_limited __attribute__((alias("__wrap_fa_log"), format(printf, 2, 3)));

void __wrap_fa_log(fa_log_level level, const char *format, ...)
{
    (void)level;
    va_list arguments;
    va_start(arguments, format);
    if (story.told) {
        say("    log: ", format, arguments);
    }
    va_end(arguments);
}
