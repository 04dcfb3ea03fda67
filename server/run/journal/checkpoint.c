/* The file is a Checkpoint record, then the aggregate's sections in order, each cut into raw records. */
#include "server/run/journal/checkpoint.h"

#include "core/pager.h"

enum {
    RECORD_EXTRA = 192, /* its frame, and what is noted of a tensor beside its sum */
    MARGIN = 64 << 10,
};

uint64_t fa_checkpoint_bytes(const fa_schema *schema)
{
    uint64_t records = schema->count + schema->sum_bytes / FA_RAW_RECORD_BYTES;
    return schema->sum_bytes + records * RECORD_EXTRA + MARGIN;
}

static bool append_sections(fa_records *records, const void *aggregate, fa_error *err)
{
    bool ok = true;
    for (size_t i = 0; ok && i < fa_aggregate_section_count(aggregate); i++) {
        fa_section section = fa_aggregate_section(aggregate, i);
        ok = fa_records_append_array(records, section.data, section.size, err);
    }
    return ok;
}

bool fa_checkpoint_save(const fa_state *state, const fa_aggregate *aggregate, const fa_mark *mark,
                        fa_error *err)
{
    Fedagg__Store__Checkpoint head = FEDAGG__STORE__CHECKPOINT__INIT;
    head.round = mark->round;
    head.position = mark->position;
    head.ledger_bytes = mark->ledger_bytes;
    head.segment = mark->segment;
    head.clipped = mark->clipped;
    fa_path path = fa_checkpoint_path(state, mark->round);
    return fa_records_replace(&path, state->salt, &head.base, append_sections, aggregate, err);
}

typedef struct {
    fa_aggregate *aggregate;
    fa_mark *mark;
    bool has_head;
    size_t next_section;
    fa_section rest; /* of the section being filled */
} loading;

static bool fail_misfit(fa_error *err)
{
    return fa_fail(err, FA_CORRUPT, "it is corrupt: it is cut short, or does not fit this round and model");
}

/* Returns whether anything is left to fill. */
static bool seek_unfilled(loading *self)
{
    while (self->rest.size == 0 && self->next_section < fa_aggregate_section_count(self->aggregate)) {
        self->rest = fa_aggregate_section(self->aggregate, self->next_section++);
    }
    return self->rest.size > 0;
}

static bool load_head(void *context, void **message, fa_error *err)
{
    loading *self = context;
    const Fedagg__Store__Checkpoint *head = *message;
    self->has_head = head->round == self->mark->round || fail_misfit(err);
    if (self->has_head) {
        *self->mark =
            (fa_mark){head->round, head->position, head->ledger_bytes, head->segment, head->clipped};
    }
    return self->has_head;
}

static bool load_record(void *context, const uint8_t *data, size_t size, fa_error *err)
{
    loading *self = context;
    if (!seek_unfilled(self) || size > self->rest.size) {
        return fail_misfit(err);
    }
    fa_pager_copy(self->rest.data, data, size);
    self->rest = (fa_section){self->rest.data + size, self->rest.size - size};
    return true;
}

bool fa_checkpoint_load(const fa_state *state, fa_aggregate *aggregate, fa_mark *mark, fa_error *err)
{
    *mark = (fa_mark){.round = mark->round};
    fa_path path = fa_checkpoint_path(state, mark->round);
    loading self = {.aggregate = aggregate, .mark = mark};
    fa_records_reading reading = {.salt = state->salt,
                                  .type = &fedagg__store__checkpoint__descriptor,
                                  .visit_message = load_head,
                                  .visit_bytes = load_record,
                                  .context = &self};
    if (!fa_records_read(&path, &reading, err)) {
        return err->code == FA_NOT_FOUND;
    }
    return (self.has_head && !seek_unfilled(&self)) || fail_misfit(err) ||
           fa_fail_within(err, "%s", path.text);
}
