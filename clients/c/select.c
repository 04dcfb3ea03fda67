/* In every float type, magnitudes sort as their bits do. So the k-th largest can be found a digit at a time,
 * from the top: count how many entries have each value of the digit, and see which value holds the k-th. That
 * takes three passes for f32 whatever the data, and no copy of it. */
#include "clients/c/select.h"

#include <string.h>

#include "clients/c/floats.h"

enum {
    DIGIT_BITS = 11,
    DIGIT_VALUES = 1 << DIGIT_BITS,
};

/* The bits below the sign. With a constant size, each copy is a plain load. */
static inline uint64_t magnitude_at(const fa_selection *selection, uint64_t index)
{
    const uint8_t *value = selection->values + index * selection->width;
    if (selection->width == sizeof(uint32_t)) {
        uint32_t bits;
        memcpy(&bits, value, sizeof bits);
        return bits & INT32_MAX;
    }
    if (selection->width == sizeof(uint16_t)) {
        uint16_t bits;
        memcpy(&bits, value, sizeof bits);
        return bits & INT16_MAX;
    }
    uint64_t bits;
    memcpy(&bits, value, sizeof bits);
    return bits & INT64_MAX;
}

/* Adds the digit at `shift` to the threshold, and takes from `ties` the entries that are then above it. */
static void find_digit(fa_selection *selection, uint64_t elements, int shift)
{
    uint64_t counts[DIGIT_VALUES] = {0};
    uint64_t prefix = selection->threshold >> shift;
    for (uint64_t i = 0; i < elements; i++) {
        fa_floats_trim(i, 1);
        uint64_t digit = (magnitude_at(selection, i) >> shift) ^ prefix;
        if (digit < DIGIT_VALUES) { /* its higher digits are the threshold's */
            counts[digit]++;
        }
    }
    uint64_t digit = DIGIT_VALUES - 1;
    for (; digit > 0 && counts[digit] < selection->ties; digit--) {
        selection->ties -= counts[digit];
    }
    selection->threshold |= digit << shift;
}

static inline bool has_entry(const fa_selection *selection, uint64_t row)
{
    for (uint64_t i = 0; i < selection->row_width; i++) {
        uint64_t index = row * selection->row_width + i;
        fa_floats_trim(index, i == 0 ? selection->row_width : 1);
        if (magnitude_at(selection, index) > selection->threshold) {
            return true;
        }
    }
    return false;
}

static fa_selection select_non_zero(const fa_tensor *dense, uint64_t rows, uint64_t row_width)
{
    fa_selection selection = {dense->values, fa_dtype_size(dense->dtype), row_width};
    for (uint64_t row = 0; row < rows; row++) {
        selection.count += has_entry(&selection, row);
    }
    return selection;
}

fa_selection fa_select_entries(const fa_tensor *dense, uint64_t most)
{
    uint64_t elements = fa_tensor_elements(dense);
    fa_selection selection = select_non_zero(dense, elements, 1);
    if (selection.count > most) {
        selection.count = selection.ties = most;
        int bits = 8 * (int)selection.width - 1;
        for (int shift = (bits - 1) / DIGIT_BITS * DIGIT_BITS; shift >= 0; shift -= DIGIT_BITS) {
            find_digit(&selection, elements, shift);
        }
    }
    return selection;
}

fa_selection fa_select_rows(const fa_tensor *dense)
{
    uint64_t elements = fa_tensor_elements(dense);
    uint64_t rows = elements > 0 ? dense->shape[0] : 0;
    return select_non_zero(dense, rows, rows > 0 ? elements / rows : 0);
}

uint64_t fa_selection_next(fa_selection *selection)
{
    uint64_t index = selection->next;
    for (; !has_entry(selection, index); index++) {
        if (selection->ties > 0 && magnitude_at(selection, index) == selection->threshold) {
            selection->ties--;
            break;
        }
    }
    selection->next = index + 1;
    return index;
}
