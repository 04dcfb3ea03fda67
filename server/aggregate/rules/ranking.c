/* With G the inner products of the updates, the squared distance from i to j is Gii + Gjj - 2 Gij. That
 * cancels badly if the updates are close beside their size, so G is of deltas from the model, and in f64. No
 * entry depends on a third update, so a huge one spoils only its own distances.
 *
 * The updates are put in order of name first. Then neither ties nor rounding depend on the order of arrival.
 */
#include "server/aggregate/rules/ranking.h"

#include <math.h>
#include <stdlib.h>

#include "core/checked.h"
#include "core/compare.h"
#include "core/pages.h"
#include "kernels/gram/gram.h"
#include "server/aggregate/rules/blas_memory.h"
#include "server/aggregate/rules/rule.h"
#include "server/aggregate/rules/tiles.h"

typedef struct {
    double distance;
    size_t index;
} neighbour;

typedef struct {
    double score;
    size_t index; /* by name */
    fa_staged_update *update;
} candidate;

typedef struct {
    size_t count, lanes;
    double *products;      /* a matrix for each lane */
    neighbour *neighbours; /* for each update all the others, nearest first */
    candidate *candidates;
    bool *placed;
} ranking;

static uint64_t table_bytes(size_t count, size_t lanes)
{
    return count * (count * (lanes * sizeof(double) + sizeof(neighbour)) + sizeof(candidate) + sizeof(bool));
}

uint64_t fa_ranking_bytes(const fa_aggregate_options *options, const fa_schema *schema)
{
    return table_bytes(options->clients_per_round, options->threads) + fa_tiles_bytes(options, schema) +
           options->threads * FA_BLAS_BUFFER;
}

static int compare_neighbours(const void *left, const void *right)
{
    const neighbour *a = left;
    const neighbour *b = right;
    return FA_COMPARE(a->distance, b->distance);
}

static int compare_candidates(const void *left, const void *right)
{
    const candidate *a = left;
    const candidate *b = right;
    return a->score != b->score ? FA_COMPARE(a->score, b->score) : FA_COMPARE(a->index, b->index);
}

static bool multiply_tile(const void *context, const fa_tile *tile, fa_error *err)
{
    (void)err;
    const ranking *self = context;
    fa_gram_args args = {.rows = tile->rows,
                         .columns = tile->columns,
                         .stride = tile->stride,
                         .values = tile->values,
                         .products = self->products + tile->lane * self->count * self->count};
    tile->kernel->launch(&(fa_launch){.gram = &args});
    return true;
}

static double product(const ranking *self, size_t i, size_t j)
{
    double total = 0;
    for (size_t lane = 0; lane < self->lanes; lane++) {
        total += self->products[(lane * self->count + fa_max(i, j)) * self->count + fa_min(i, j)];
    }
    return total;
}

static void list_neighbours(const ranking *self, size_t i)
{
    neighbour *row = self->neighbours + i * self->count;
    size_t listed = 0;
    for (size_t j = 0; j < self->count; j++) {
        if (j != i) {
            double distance = product(self, i, i) + product(self, j, j) - 2 * product(self, i, j);
            row[listed++] = (neighbour){fmax(distance, 0), j};
        }
    }
    qsort(row, listed, sizeof *row, compare_neighbours);
}

static double score(const ranking *self, size_t index, size_t nearest)
{
    double total = 0;
    for (const neighbour *next = self->neighbours + index * self->count; nearest > 0; next++) {
        if (!self->placed[next->index]) {
            total += next->distance;
            nearest--;
        }
    }
    return total;
}

/* Orders the candidates from place `first` on, by their distances from each other. */
static void rank_from(const ranking *self, size_t first, size_t byzantine)
{
    size_t left = self->count - first;
    size_t nearest = fa_min(left - 1, fa_max(left, byzantine + 3) - byzantine - 2);
    for (candidate *next = self->candidates + first; next < self->candidates + self->count; next++) {
        next->score = score(self, next->index, nearest);
    }
    qsort(self->candidates + first, left, sizeof *self->candidates, compare_candidates);
}

static void rank(const ranking *self, fa_staged_update **updates, size_t byzantine, size_t one_by_one)
{
    for (size_t i = 0; i < self->count; i++) {
        list_neighbours(self, i);
        self->candidates[i] = (candidate){.index = i, .update = updates[i]};
    }
    for (size_t place = 0; place < one_by_one; place++) {
        rank_from(self, place, byzantine);
        self->placed[self->candidates[place].index] = true;
    }
    for (size_t i = 0; i < self->count; i++) {
        updates[i] = self->candidates[i].update;
    }
}

bool fa_rank_update_buffer(const fa_rule_context *rule, size_t one_by_one, fa_error *err)
{
    const fa_update_buffer *update_buffer = rule->update_buffer;
    size_t count = update_buffer->count;
    ranking self = {.count = count, .lanes = rule->options->threads};
    self.products = fa_pages_map(table_bytes(count, self.lanes), err);
    if (!self.products) {
        return false;
    }
    self.neighbours = (neighbour *)(self.products + self.lanes * count * count);
    self.candidates = (candidate *)(self.neighbours + count * count);
    self.placed = (bool *)(self.candidates + count);

    fa_update_buffer_sort_by_name(update_buffer);
    fa_tile_walk walk = {.kind = FA_TILES_DELTAS,
                         .updates = update_buffer->updates,
                         .count = count,
                         .op = FA_OP_GRAM,
                         .visit = multiply_tile,
                         .context = &self};
    bool ok = fa_tiles_walk(rule, &walk, err);
    if (ok) {
        rank(&self, update_buffer->updates, rule->options->byzantine, one_by_one);
    }
    fa_pages_unmap(self.products, table_bytes(count, self.lanes));
    return ok;
}
