/* The tables in docs/reference/configuration.md are generated from the options. After changing an option, run
 * this program with --update to rewrite them. */
#include "tests/unit/unit.h"

#include <stdlib.h>

#include "server/daemon/config/config.h"

#define BEGIN                                                                                                \
    "<!-- Generated from server/daemon/config/table.c by: unit/test_server_config_docs --update -->\n"
#define END "<!-- End of the generated tables. -->\n"

enum {
    MAX_PAGE = 1 << 16
};

static void print_row(const fa_option *option, FILE *out)
{
    static const char *const scopes[] = {
        [FA_SCOPE_LOCAL] = "local", [FA_SCOPE_ADJUSTABLE] = "adjustable", [FA_SCOPE_FIXED] = "fixed"};
    fa_name placeholder = fa_option_placeholder(option);
    fprintf(out, "| `--%s%s", option->name, *placeholder.text ? " " : "");
    for (const char *letter = placeholder.text; *letter; letter++) {
        fprintf(out, "%s%c", *letter == '|' ? "\\" : "", *letter);
    }
    fa_name variable = fa_option_variable(&fa_serve_syntax, option);
    const char *tick = *variable.text ? "`" : "";
    fprintf(out, "` | %s%s%s | %s | ", tick, variable.text, tick, option->help);
    if (option->fallback) {
        fprintf(out, "`%s`", option->fallback);
    } else if (option->implied) {
        fputs(option->implied, out);
    }
    fprintf(out, " | %s | %s |\n", fa_option_range(option).text, scopes[option->scope]);
}

static void print_tables(FILE *out)
{
    for (size_t g = 0; g < FA_MAX_OPTION_GROUPS && fa_serve_syntax.groups[g].title; g++) {
        const fa_option_group *group = &fa_serve_syntax.groups[g];
        fprintf(out,
                "\n### %s\n\n| Option | Variable | Meaning | Default | Range | Scope "
                "|\n|---|---|---|---|---|---|\n",
                group->title);
        for (size_t i = 0; i < group->options.count; i++) {
            print_row(fa_registry_at(&group->options, i), out);
        }
    }
    fputc('\n', out);
}

static FILE *open_page(const char *mode)
{
    FILE *file = fopen(PAGE_PATH, mode);
    assert_non_null(file);
    return file;
}

static const char *read_page(void)
{
    static char page[MAX_PAGE];
    FILE *file = open_page("r");
    assert_in_range(fread(page, 1, sizeof page, file), 1, sizeof page - 1);
    fclose(file);
    return page;
}

static void print_page(const char *page, FILE *out)
{
    const char *begin = strstr(page, BEGIN);
    const char *end = strstr(page, END);
    assert_true(begin && end);
    fprintf(out, "%.*s" BEGIN, (int)(begin - page), page);
    print_tables(out);
    fprintf(out, "%s", end);
    fclose(out);
}

static void the_page_matches_the_options(void **state)
{
    (void)state;
    static char expected[MAX_PAGE];
    const char *page = read_page();
    print_page(page, fmemopen(expected, sizeof expected, "w"));
    if (strcmp(page, expected) != 0) {
        fail_msg("docs/reference/configuration.md is out of date: run this program with --update");
    }
}

int main(int argc, char **argv)
{
    if (argc == 2 && strcmp(argv[1], "--update") == 0) {
        const char *page = read_page();
        print_page(page, open_page("w"));
        return EXIT_SUCCESS;
    }
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_page_matches_the_options)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
