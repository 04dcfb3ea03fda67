/* Copying element by element would touch a new page each time on one side. So a tile is chosen that has long
 * runs on both sides. It is read into a buffer in Fortran's order, and written out from there in C's. */
#include "core/files/transpose.h"

#include <stdlib.h>
#include <string.h>

#include "core/checked.h"
#include "core/pager.h"

enum {
    RUN_ELEMENTS = 512,
    TILE_ELEMENTS = RUN_ELEMENTS * RUN_ELEMENTS, /* at most */
};

/* An element's index along each axis; or a length or a stride for each. */
typedef struct {
    uint64_t of[FA_MAX_RANK];
} axes;

typedef struct {
    size_t rank, width;
    const uint64_t *shape;
    axes tile, fortran_strides, c_strides, buffer_strides; /* the strides are in bytes */
    char *buffer;
} transposition;

/* The axis that turns fastest in that order is number 0. */
static size_t axis_at(const transposition *self, size_t number, bool is_fortran)
{
    return is_fortran ? number : self->rank - 1 - number;
}

static axes strides_of(const transposition *self, const uint64_t *lengths, bool is_fortran)
{
    axes strides = {0};
    uint64_t stride = self->width;
    for (size_t i = 0; i < self->rank; i++) {
        strides.of[axis_at(self, i, is_fortran)] = stride;
        stride *= lengths[axis_at(self, i, is_fortran)];
    }
    return strides;
}

static void widen_tile(transposition *self, bool is_fortran)
{
    uint64_t left = RUN_ELEMENTS;
    for (size_t i = 0; i < self->rank; i++) {
        size_t axis = axis_at(self, i, is_fortran);
        uint64_t length = fa_max(fa_min(self->shape[axis], left), 1);
        self->tile.of[axis] = fa_max(self->tile.of[axis], length);
        left /= length;
    }
}

static uint64_t offset_of(const transposition *self, const axes *place, const axes *strides)
{
    uint64_t offset = 0;
    for (size_t axis = 0; axis < self->rank; axis++) {
        offset += place->of[axis] * strides->of[axis];
    }
    return offset;
}

/* Moves `place` on by one of `steps`, in that order, and returns false once it has been everywhere. */
static bool advance(const transposition *self, axes *place, const axes *steps, const uint64_t *ends,
                    bool is_fortran)
{
    for (size_t i = 0; i < self->rank; i++) {
        size_t axis = axis_at(self, i, is_fortran);
        place->of[axis] += steps->of[axis];
        if (place->of[axis] < ends[axis]) {
            return true;
        }
        place->of[axis] = 0;
    }
    return false;
}

/* Copies between the buffer and the tile at `corner` of an array: from the array in Fortran's order, or to
 * the one in C's. A line is the tile's elements along the array's fastest axis. */
static void copy_tile(const transposition *self, char *corner, const axes *lengths, bool is_fortran)
{
    size_t fastest = axis_at(self, 0, is_fortran);
    axes steps = {0};
    for (size_t axis = 0; axis < self->rank; axis++) {
        steps.of[axis] = axis == fastest ? lengths->of[axis] : 1;
    }
    axes place = {0};
    uintptr_t slice = 0;
    do {
        char *line = corner + offset_of(self, &place, is_fortran ? &self->fortran_strides : &self->c_strides);
        char *buffered = self->buffer + offset_of(self, &place, &self->buffer_strides);
        if ((uintptr_t)line / FA_PAGER_SLICE != slice) {
            slice = (uintptr_t)line / FA_PAGER_SLICE;
            fa_pager_trim();
        }
        if (is_fortran) {
            memcpy(buffered, line, lengths->of[fastest] * self->width);
        }
        for (uint64_t i = 0; !is_fortran && i < lengths->of[fastest]; i++) {
            memcpy(line + i * self->width, buffered + i * self->buffer_strides.of[fastest], self->width);
        }
    } while (advance(self, &place, &steps, lengths->of, is_fortran));
}

bool fa_transpose_is_needed(const fa_tensor *tensor)
{
    size_t long_axes = 0;
    for (size_t axis = 0; axis < tensor->rank; axis++) {
        long_axes += tensor->shape[axis] > 1;
    }
    return long_axes > 1 && fa_tensor_elements(tensor) > 0;
}

bool fa_transpose(const fa_tensor *tensor, const void *fortran, void *values, fa_error *err)
{
    transposition self = {tensor->rank, fa_dtype_size(tensor->dtype), tensor->shape};
    widen_tile(&self, true);
    widen_tile(&self, false);
    self.fortran_strides = strides_of(&self, self.shape, true);
    self.c_strides = strides_of(&self, self.shape, false);
    self.buffer_strides = strides_of(&self, self.tile.of, true);
    self.buffer = malloc(self.width * TILE_ELEMENTS);
    if (!self.buffer) {
        return fa_fail_memory(err);
    }
    axes corner = {0};
    do {
        axes lengths = {0};
        for (size_t axis = 0; axis < self.rank; axis++) {
            lengths.of[axis] = fa_min(self.tile.of[axis], self.shape[axis] - corner.of[axis]);
        }
        copy_tile(&self, (char *)fortran + offset_of(&self, &corner, &self.fortran_strides), &lengths, true);
        copy_tile(&self, (char *)values + offset_of(&self, &corner, &self.c_strides), &lengths, false);
    } while (advance(&self, &corner, &self.tile, self.shape, false));
    free(self.buffer);
    return true;
}
