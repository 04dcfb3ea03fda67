#include "core/files/json_budget.h"

#include "core/checked.h"
#include "core/names.h"

/* Room for FA_MAX_TENSORS tensors, each with five axes and a name of 200 bytes. */
#define BUDGET (512 * FA_MIB)

/* Bytes that Jansson allocates for what each mark begins, with malloc's overhead. */
static uint64_t price_of(char mark)
{
    switch (mark) {
    case '{':
        return 224;
    case '[': /* with its first number */
        return 160;
    case ':':
        return 96;
    case ',': /* a number, and its place in a list that grows by doubling */
        return 56;
    case '"':
        return 32;
    default:
        return 0;
    }
}

/* Returns the place of the quote that ends a string, or one at or beyond `size`. */
static size_t skip_string(const char *text, size_t size, size_t at)
{
    while (at < size && text[at] != '"') {
        at += text[at] == '\\' ? 2 : 1;
    }
    return at;
}

bool fa_json_check_budget(const char *text, size_t size, fa_error *err)
{
    uint64_t price = size;
    uint64_t longest = 0; /* the parser's own copies of a string come to twice its length */
    for (size_t at = 0; at < size; at++) {
        price += price_of(text[at]);
        if (text[at] == '"') {
            size_t end = skip_string(text, size, at + 1);
            longest = fa_max(longest, end - at);
            at = end;
        }
    }
    return price + 2 * longest <= BUDGET ||
           fa_fail(err, FA_LIMIT_EXCEEDED,
                   "its JSON has far more parts than a model needs, and would take over %s to read",
                   fa_name_bytes(BUDGET).text);
}
