/* Aggregates that are folded apart and merged, beside one that folds every update. */
#include "tests/unit/unit.h"

#include <math.h>

#include "core/checked.h"
#include "kernels/totals.h"
#include "server/aggregate/fold/collapse.h"
#include "server/aggregate/fold/merge.h"
#include "tests/unit/server/site.h"

static void fold_apart_and_merge(site *self, const double *weights, size_t split)
{
    fold_apart(self, weights, split);
    fa_error err;
    assert_true(fa_aggregate_merge(&self->left, &self->right, &err));
}

static void every_type_of_sum_merges(void **state)
{
    (void)state;
    for (int kind = 0; kind < 3; kind++) {
        site self = open_site(kind == 0 ? FA_F32 : FA_F64, kind == 2, TENSORS);
        for (size_t split = 2; split <= 4; split += 2) {
            fold_apart_and_merge(&self, whole_weights, split);
            assert_same_state(&self.whole, &self.left, 0);
        }
        close_site(&self);
    }
}

static void binned_sums_and_weights_merge_exactly(void **state)
{
    (void)state;
    const double weights[CLIENTS] = {0.1, 0x1p53, 1e-9, 1.0 / 3, 1.1, 0.7};
    site self = open_site(FA_F64, true, TENSORS);
    fold_apart_and_merge(&self, weights, 3);
    assert_same_state(&self.whole, &self.left, 1);

    fa_error err;
    fa_team *team = fa_team_create(1, 64, &err);
    assert_memory_not_equal(self.whole.tensors, self.left.tensors, TENSORS * sizeof(fa_tensor_sum));
    fa_aggregate_collapse(&self.whole, team);
    fa_aggregate_collapse(&self.left, team);
    assert_memory_equal(self.whole.tensors, self.left.tensors, TENSORS * sizeof(fa_tensor_sum));
    fa_team_free(team);
    close_site(&self);
}

static bool merge_in_pieces(site *self, size_t piece, fa_error *err)
{
    fa_merger *merger = fa_merger_create(&self->left, err);
    bool ok = merger != NULL;
    for (size_t i = 0; i < fa_aggregate_section_count(&self->right); i++) {
        fa_section section = fa_aggregate_section(&self->right, i);
        for (size_t at = 0; ok && at < section.size; at += piece) {
            ok = fa_merger_add(merger, section.data + at, fa_min(piece, section.size - at), err);
        }
    }
    ok = ok && fa_merger_finish(merger, err);
    fa_merger_free(merger);
    return ok;
}

static void a_stream_may_be_cut_anywhere(void **state)
{
    (void)state;
    for (int kind = 0; kind < 3; kind++) {
        site self = open_site(kind == 0 ? FA_F32 : FA_F64, kind == 2, TENSORS);
        const size_t pieces[] = {61, 40001, SIZE_MAX / 2};
        for (size_t i = 0; i < FA_COUNT(pieces); i++) {
            fa_error err;
            fold_apart(&self, whole_weights, 2 + i);
            assert_true(merge_in_pieces(&self, pieces[i], &err));
            assert_same_state(&self.whole, &self.left, 0);
        }
        close_site(&self);
    }
}

static void a_stream_with_impossible_totals_is_refused(void **state)
{
    (void)state;
    const fa_tensor_sum impossible[] = {{.has_sum = 2},
                                        {.totals.weight = -1},
                                        {.totals.weight = INFINITY},
                                        {.totals.delta_weight = NAN},
                                        {.totals.count = FA_MAX_ROUND_CLIENTS},
                                        {.totals.count = UINT64_MAX}};
    site self = open_site(FA_F64, false, 2);
    fold(&self.left, 2, 1);
    for (size_t i = 0; i < FA_COUNT(impossible); i++) {
        fa_error err;
        self.right.tensors[1] = impossible[i];
        assert_false(merge_in_pieces(&self, 50, &err));
        assert_contains(err.message, "tensor 'i64'");
    }
    close_site(&self);
}

static void a_collapse_happens_in_place_and_once(void **state)
{
    (void)state;
    site self = open_site(FA_F64, true, TENSORS);
    fold(&self.whole, 2, 3);
    fold(&self.whole, 3, 0.5);
    fa_error err;
    fa_team *team = fa_team_create(3, 64, &err);
    fa_aggregate_collapse(&self.whole, team);
    fa_aggregate_collapse(&self.whole, team);
    fa_team_free(team);

    const double *sums = fa_aggregate_sum(&self.whole, &self.schema->entries[2], 0);
    for (size_t i = 0; i < LONG; i++) {
        assert_true(sums[i] == 3 * value_of(2, i) + 0.5 * value_of(3, i));
    }
    assert_true(self.whole.tensors[2].totals.weight == 3.5 &&
                self.whole.tensors[2].totals.delta_weight == 0.5);
    assert_false(fa_aggregate_merge(&self.left, &self.whole, &err));
    assert_contains(err.message, "the round has closed");
    close_site(&self);
}

static void unlike_aggregates_are_refused(void **state)
{
    (void)state;
    site self = open_site(FA_F64, false, 2);
    site others[] = {open_site(FA_F64, false, 1), open_site(FA_F64, true, 2), open_site(FA_F32, false, 2),
                     open_site(FA_F64, false, 2)};
    const char *reasons[] = {"different models", "only one of them is reproducible", "'f64' is not summed",
                             "'i64' would have more updates"};
    fold(&self.whole, 2, 1);
    fold(&self.left, 2, 1);
    for (size_t i = 0; i < FA_COUNT(others); i++) {
        fa_error err;
        fold(&others[i].whole, 3, 1);
        others[i].whole.tensors[others[i].schema->count - 1].totals.count = FA_MAX_ROUND_CLIENTS;
        assert_false(fa_aggregate_merge(&self.left, &others[i].whole, &err));
        assert_contains(err.message, reasons[i]);
        assert_same_state(&self.whole, &self.left, 0);
        close_site(&others[i]);
    }
    close_site(&self);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_type_of_sum_merges),
        cmocka_unit_test(binned_sums_and_weights_merge_exactly),
        cmocka_unit_test(a_stream_may_be_cut_anywhere),
        cmocka_unit_test(a_stream_with_impossible_totals_is_refused),
        cmocka_unit_test(a_collapse_happens_in_place_and_once),
        cmocka_unit_test(unlike_aggregates_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
