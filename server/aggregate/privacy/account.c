#include "server/aggregate/privacy/account.h"

#include <fcntl.h>
#include <inttypes.h>

#include "core/checked.h"
#include "server/aggregate/privacy/accountant.h"
#include "server/aggregate/privacy/options.h"

typedef struct {
    uint64_t format, charges;
    fa_digest check;
} balance;

static fa_path account_path(const fa_state *state)
{
    return fa_path_of("%s/" FA_ACCOUNT_FILE, state->root.text);
}

static fa_digest check_of(const fa_state *state, uint64_t format, uint64_t charges)
{
    uint64_t words[] = {format, charges, state->salt};
    return fa_digest_of(words, sizeof words);
}

static bool write_balance(const fa_state *state, uint64_t charges, fa_error *err)
{
    balance stored = {FA_STATE_FORMAT, charges, check_of(state, FA_STATE_FORMAT, charges)};
    fa_temp_file temp;
    return fa_temp_file_begin(&temp, account_path(state).text, err) &&
           fa_temp_file_end(&temp, fa_temp_file_append(&temp, &stored, sizeof stored, err), err);
}

static bool read_balance(const fa_state *state, balance *stored, fa_error *err)
{
    fa_path path = account_path(state);
    int fd = fa_fs_open(path.text, O_RDONLY, err);
    if (fd < 0) {
        return false;
    }
    bool ok = fa_fs_read(fd, stored, sizeof *stored, 0, err) &&
              (fa_digest_equal(stored->check, check_of(state, stored->format, stored->charges)) ||
               fa_fail(err, FA_CORRUPT, "it is corrupt, or belongs to another run"));
    fa_fs_close(fd);
    return ok || fa_fail_within(err, "%s", path.text);
}

bool fa_account_create(const fa_privacy_options *options, const fa_state *state, fa_error *err)
{
    return !fa_is_private(options) || write_balance(state, 0, err);
}

void fa_account_init(fa_account *account, const fa_privacy_options *options)
{
    *account = (fa_account){.options = options,
                            .affordable = fa_is_private(options) ? fa_affordable_releases(options) : 0};
}

bool fa_account_load(fa_account *account, const fa_privacy_options *options, const fa_state *state,
                     uint64_t recorded, fa_error *err)
{
    fa_account_init(account, options);
    account->state = state;
    balance stored = {0};
    if (fa_is_private(options) && !read_balance(state, &stored, err)) {
        return fa_fail_within(err, "the privacy budget that the run has spent is unknown");
    }
    account->charges = stored.charges;
    return stored.charges >= recorded ||
           fa_fail(err, FA_CORRUPT,
                   "%s is an old copy: it has %" PRIu64 " of the %" PRIu64 " charges in the run's history",
                   account_path(state).text, stored.charges, recorded);
}

/* A write that fails may still reach the disk. No noise is drawn on it, so the next try writes the same. */
bool fa_account_charge(fa_account *account, uint64_t version, fa_error *err)
{
    if (!fa_is_private(account->options) || account->paid_version == version) {
        return true;
    }
    if (fa_account_rounds_left(account) == 0) {
        return fa_fail(err, FA_LIMIT_EXCEEDED, "the privacy budget is spent");
    }
    if (!write_balance(account->state, account->charges + 1, err)) {
        return false;
    }
    account->charges++;
    account->paid_version = version;
    return true;
}

static uint64_t left_after(const fa_account *account, uint64_t charges)
{
    return account->affordable - fa_min(charges, account->affordable);
}

uint64_t fa_account_rounds_left(const fa_account *account)
{
    return fa_is_private(account->options) ? left_after(account, account->charges) : UINT64_MAX;
}

double fa_account_epsilon(const fa_account *account)
{
    return fa_epsilon_of(account->options, account->charges);
}

Fedagg__V1__Privacy *fa_account_describe(const fa_account *account, double clip_norm,
                                         Fedagg__V1__Privacy *message)
{
    const fa_privacy_options *options = account->options;
    if (!fa_is_private(options)) {
        return NULL;
    }
    fedagg__v1__privacy__init(message);
    message->charges = account->charges;
    message->epsilon = fa_epsilon_of(options, message->charges);
    message->rounds_left = left_after(account, message->charges);
    message->budget = options->epsilon;
    message->delta = options->delta;
    message->noise = options->noise;
    message->clip_norm = clip_norm;
    return message;
}
