/* Files of records: their framing under damage, and what the records hold, past every checksum.
 *
 * The input is a byte that picks the site, a byte that picks the test, then that test's own input, which ends
 * in a blob for each record. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "core/checked.h"
#include "server/run/journal/checkpoint.h"
#include "server/run/journal/replay.h"
#include "tests/fuzz/support/input.h"
#include "tests/fuzz/support/site.h"

/* Each record is written as if all before it had been synced. Returns where the last one starts. */
static uint64_t write_records(const fuzz_site *site, const fa_path *path, fuzz_input blobs)
{
    fa_records records;
    fa_error err = {0};
    fuzz_require_ok(fa_records_open(&records, path, site->state.salt, 0, &err), &err);
    while (blobs.size > 0) {
        fuzz_input body = fuzz_take_blob(&blobs);
        records.synced = records.size;
        fuzz_require_ok(fa_records_append(&records, body.data, body.size, &err), &err);
    }
    fuzz_require_ok(fa_records_flush(&records, &err), &err);
    uint64_t last = records.synced;
    fa_records_close(&records);
    return last;
}

static bool expect_next_blob(void *context, const uint8_t *data, size_t size, fa_error *err)
{
    (void)err;
    fuzz_input *blobs = context;
    fuzz_input body = {0};
    while (body.size == 0 && blobs->size > 0) {
        body = fuzz_take_blob(blobs);
    }
    fuzz_require(size > 0 && body.size == size && memcmp(body.data, data, size) == 0,
                 "what is read is what was written, in order");
    return true;
}

/* A number that says where, and a blob to write there. If that is empty, the file is cut there. */
static void test_damage(fuzz_site *site, fuzz_input input)
{
    size_t offset = fuzz_take_number(&input);
    fuzz_input damage = fuzz_take_blob(&input);
    fa_path path = fa_ledger_path(&site->state, 1);
    uint64_t last = write_records(site, &path, input);
    fa_error err = {0};
    int fd = fa_fs_open(path.text, O_WRONLY, &err);
    fuzz_require_ok(damage.size > 0 ? fa_fs_write(fd, damage.data, damage.size, offset, &err)
                                    : fa_fs_truncate(fd, offset, &err),
                    &err);
    fa_fs_close(fd);

    bool last_survives = damage.size > 0 && offset + damage.size <= last;
    fa_records_reading reading = {
        .salt = site->state.salt, .visit_bytes = expect_next_blob, .context = &input};
    if (fa_records_read(&path, &reading, &err)) {
        fuzz_require(!last_survives || reading.size > last, "damage to what was synced is no torn tail");
    } else {
        fuzz_require(err.code == FA_CORRUPT && offset < last, "a torn tail is no corruption");
    }
    unlink(path.text);
}

static bool fold_again(void *context, const Fedagg__Store__Update *stored, const fa_ledger_entry *entry,
                       fa_error *err)
{
    fuzz_site *site = context;
    fa_ledger_entry vouched = *entry;
    vouched.meta.digest = fa_digest_of(stored->payload.data, stored->payload.len);
    fa_staged_update *update = fa_update_read(stored, &vouched, site->schema, &site->staging, err);
    if (update) {
        fuzz_site_fold(site, &update, 1);
        fa_update_release(update);
    }
    return update != NULL;
}

static void test_segment(fuzz_site *site, fuzz_input input)
{
    fa_path path = fa_segment_path(&site->state, 1, 0);
    write_records(site, &path, input);
    fa_journal journal;
    fa_journal_init(&journal, &site->state, &site->staging);
    fa_error err = {0};
    if (!fa_journal_replay(&journal, &(fa_mark){.round = 1}, fold_again, site, &err)) {
        fuzz_check_refusal(&err);
    }
    fa_journal_close(&journal);
    fuzz_site_publish(site);
    unlink(path.text);
}

static bool check_entry(void *context, const fa_ledger_entry *entry, fa_error *err)
{
    (void)context;
    return fa_check_update_meta(&entry->meta, err);
}

static void test_ledger(fuzz_site *site, fuzz_input input)
{
    fa_path path = fa_ledger_path(&site->state, 1);
    uint64_t size = write_records(site, &path, input);
    fa_error err = {0};
    if (!fa_ledger_read(&path, site->state.salt, 1, size, check_entry, NULL, &err)) {
        fuzz_check_refusal(&err);
    }
    unlink(path.text);
}

static void test_checkpoint(fuzz_site *site, fuzz_input input)
{
    fa_path path = fa_checkpoint_path(&site->state, 1);
    write_records(site, &path, input);
    fa_error err = {0};
    if (!fa_checkpoint_load(&site->state, &site->aggregate, &(fa_mark){.round = 1}, &err)) {
        fuzz_check_refusal(&err);
    }
    fa_aggregate_reset(&site->aggregate);
    unlink(path.text);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static void (*const tests[])(fuzz_site *, fuzz_input) = {test_damage, test_segment, test_ledger,
                                                             test_checkpoint};
    fuzz_input input = {data, size};
    fuzz_site *site = fuzz_site_for(fuzz_take_byte(&input));
    size_t test = fuzz_take_byte(&input) % FA_COUNT(tests);
    tests[test](site, input);
    return 0;
}
