/* The file is a Moments record, then the state as it lies in memory, cut into raw records. Their checksums
 * are salted, which ties the file to its run. */
#include "server/store/optimizer_state.h"

#include <inttypes.h>
#include <string.h>

#include "core/pager.h"
#include "fedagg/store/store.pb-c.h"
#include "server/store/records.h"

#define SUFFIX ".optimizer"

fa_path fa_optimizer_state_path(const fa_state *state, uint64_t version)
{
    return fa_path_of("%s/%06" PRIu64 SUFFIX, state->models.text, version);
}

bool fa_optimizer_state_parse_name(const char *name, uint64_t *version)
{
    return strcmp(fa_parse_file_number(name, version), SUFFIX) == 0;
}

static bool append_data(fa_records *records, const void *context, fa_error *err)
{
    const fa_optimizer_state *saved = context;
    return fa_records_append_array(records, saved->data, saved->size, err);
}

bool fa_optimizer_state_save(const fa_state *state, uint64_t version, const fa_optimizer_state *saved,
                             fa_error *err)
{
    Fedagg__Store__Moments head = FEDAGG__STORE__MOMENTS__INIT;
    head.format = FA_STATE_FORMAT;
    head.version = version;
    head.optimizer = (char *)saved->optimizer;
    head.bytes = saved->size;
    head.remainder_bytes = saved->remainder_size;
    fa_path path = fa_optimizer_state_path(state, version);
    return fa_records_replace(&path, state->salt, &head.base, append_data, saved, err);
}

typedef struct {
    const fa_optimizer_state *saved;
    uint64_t version, filled, stored;
    bool has_head;
} optimizer_loading;

static bool fail_misfit(const optimizer_loading *self, fa_error *err)
{
    return fa_fail(err, FA_CORRUPT,
                   "it is corrupt: it is damaged, or is not this run's %s state for version %" PRIu64,
                   self->saved->optimizer, self->version);
}

static bool load_head(void *context, void **message, fa_error *err)
{
    optimizer_loading *self = context;
    const Fedagg__Store__Moments *head = *message;
    self->stored = self->saved->size - (head->remainder_bytes == 0 ? self->saved->remainder_size : 0);
    self->has_head = head->format <= FA_STATE_FORMAT && head->version == self->version &&
                     head->bytes == self->stored && strcmp(head->optimizer, self->saved->optimizer) == 0;
    return self->has_head || fail_misfit(self, err);
}

static bool load_record(void *context, const uint8_t *data, size_t size, fa_error *err)
{
    optimizer_loading *self = context;
    if (size > self->stored - self->filled) {
        return fail_misfit(self, err);
    }
    if (self->saved->data) {
        fa_pager_copy(self->saved->data + self->filled, data, size);
    }
    self->filled += size;
    return true;
}

bool fa_optimizer_state_load(const fa_state *state, uint64_t version, const fa_optimizer_state *saved,
                             fa_error *err)
{
    fa_path path = fa_optimizer_state_path(state, version);
    optimizer_loading self = {.saved = saved, .version = version};
    fa_records_reading reading = {.salt = state->salt,
                                  .type = &fedagg__store__moments__descriptor,
                                  .visit_message = load_head,
                                  .visit_bytes = load_record,
                                  .context = &self};
    if (!fa_records_read(&path, &reading, err)) {
        bool has_only_remainders = saved->remainder_size > 0 && saved->remainder_size == saved->size;
        if (err->code != FA_NOT_FOUND || !has_only_remainders) {
            return false;
        }
    } else if (!self.has_head || self.filled < self.stored) {
        fail_misfit(&self, err);
        return fa_fail_within(err, "%s", path.text);
    }
    if (saved->data) {
        fa_pager_zero(saved->data + self.filled, saved->size - self.filled);
    }
    return true;
}
