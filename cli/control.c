/* The commands that give a live run an order. */
#include <string.h>

#include "cli/commands.h"
#include "cli/output.h"
#include "cli/remote.h"
#include "clients/c/admin.h"
#include "core/checked.h"
#include "core/clock.h"
#include "core/digest.h"
#include "core/text.h"
#include "rpc/json.h"

#define FIELD(member) offsetof(order_settings, member)
#define OWN_GROUP(table)                                                                                     \
    {                                                                                                        \
        "Order", FA_REGISTRY("option", table)                                                                \
    }
#define NOT_GIVEN UINT64_MAX

typedef Fedagg__V1__ControlRequest order;

/* The server checks what they say. */
typedef struct {
    const char *items[256];
    size_t count;
} word_list;

typedef struct {
    fa_remote_settings remote;
    const char *client;
    uint64_t round, version, rounds, more_rounds;
    uint64_t clients_per_round, min_clients, round_timeout;
    word_list set, unset;

    /* The parts of the order. */
    Fedagg__V1__Adjustment adjustment;
    Fedagg__V1__Rollback rollback;
} order_settings;

/* Fills in the order. The status fixes what it means once, so that it is safe to send again. */
typedef void order_maker(order_settings *settings, const fa_status *status, order *made);

static bool print_answer(Fedagg__V1__ControlResponse *answer, bool json, fa_error *err)
{
    if (json) {
        return fa_output_json(fa_json_line(fa_message_to_json(&answer->base), err));
    }
    fa_text_scrub(answer->summary);
    printf("%s: %s\n", answer->repeated ? "No change" : "Done", answer->summary);
    return true;
}

static bool give(fa_client *client, order_settings *settings, order_maker *make, fa_error *err)
{
    const fa_status *status = fa_client_status(client, err);
    if (!status) {
        return false;
    }
    order made = FEDAGG__V1__CONTROL_REQUEST__INIT;
    made.run_id = (char *)status->run_id;
    make(settings, status, &made);
    fa_kept kept = {0};
    Fedagg__V1__ControlResponse *answer = fa_admin_call(client, &fa_method_control, &made.base, &kept, err);
    bool ok = answer && print_answer(answer, settings->remote.json, err);
    fa_kept_clear(&kept);
    return ok;
}

static int run(const fa_syntax *syntax, order_maker *make, int argc, char **argv)
{
    order_settings settings = {.rounds = NOT_GIVEN,
                               .adjustment = FEDAGG__V1__ADJUSTMENT__INIT,
                               .rollback = FEDAGG__V1__ROLLBACK__INIT};
    int status;
    if (!fa_command_parse(syntax, argc, argv, &settings, &status)) {
        return status;
    }
    fa_error err;
    fa_remote remote;
    bool ok =
        fa_remote_open(&remote, &settings.remote, NULL, &err) && give(remote.client, &settings, make, &err);
    fa_remote_close(&remote);
    return ok ? FA_EXIT_DONE : fa_command_fail(&err);
}

/* ---- pause and resume */

static const fa_syntax pause_syntax = {
    .command = "pause",
    .usage = "[options]",
    .about = "Pause the run. The daemon gives out no training tasks, counts no updates and stops the round's "
             "timer. Clients wait until `fedagg resume`.",
    .examples = "  fedagg pause --server host:7070\n",
    .groups = {FA_REMOTE_GROUP(order_settings)},
};

static const fa_syntax resume_syntax = {
    .command = "resume",
    .usage = "[options]",
    .about = "Resume a paused run.",
    .examples = "  fedagg resume --server host:7070\n",
    .groups = {FA_REMOTE_GROUP(order_settings)},
};

static void make_resume(order_settings *settings, const fa_status *status, order *made)
{
    (void)settings, (void)status;
    made->order_case = FEDAGG__V1__CONTROL_REQUEST__ORDER_PAUSED;
}

static void make_pause(order_settings *settings, const fa_status *status, order *made)
{
    make_resume(settings, status, made);
    made->paused = true;
}

int fa_command_pause(int argc, char **argv)
{
    return run(&pause_syntax, make_pause, argc, argv);
}

int fa_command_resume(int argc, char **argv)
{
    return run(&resume_syntax, make_resume, argc, argv);
}

/* ---- close */

static const fa_option close_options[] = {
    {"round", FA_OPTION_COUNT, FIELD(round), .min = 1, .implied = "the open round",
     .help = "Close only this round. Do nothing if it has already closed."},
};

static const fa_syntax close_syntax = {
    .command = "close",
    .usage = "[options]",
    .about = "Close the open round now with the updates that it has, even if they are fewer than "
             "--min-clients.",
    .examples = "  fedagg close --round 12\n",
    .groups = {OWN_GROUP(close_options), FA_REMOTE_GROUP(order_settings)},
};

static void make_close(order_settings *settings, const fa_status *status, order *made)
{
    made->order_case = FEDAGG__V1__CONTROL_REQUEST__ORDER_CLOSE_ROUND;
    made->close_round = settings->round > 0 ? settings->round : status->version + 1;
}

int fa_command_close(int argc, char **argv)
{
    return run(&close_syntax, make_close, argc, argv);
}

/* ---- extend */

static const fa_option extend_options[] = {
    {"by", FA_OPTION_COUNT, FIELD(more_rounds), .min = 1, .max = UINT64_C(1) << 31,
     .help = "Add this many rounds."},
    {"rounds", FA_OPTION_COUNT, FIELD(rounds), .max = UINT64_C(1) << 31,
     .help = "Set the total number of rounds, or 0 for no limit. This can also shorten the run."},
};

static bool check_extend(void *context, fa_error *err)
{
    const order_settings *settings = context;
    return (settings->rounds != NOT_GIVEN) != (settings->more_rounds > 0) ||
           fa_fail(err, FA_INVALID, "expected either --by or --rounds");
}

static const fa_syntax extend_syntax = {
    .command = "extend",
    .usage = "--by N | --rounds N [options]",
    .about = "Give the run more rounds, even if it has finished.",
    .examples = "  fedagg extend --by 10\n",
    .groups = {OWN_GROUP(extend_options), FA_REMOTE_GROUP(order_settings)},
    .finish = check_extend,
};

static void make_extend(order_settings *settings, const fa_status *status, order *made)
{
    made->order_case = FEDAGG__V1__CONTROL_REQUEST__ORDER_ADJUST;
    made->adjust = &settings->adjustment;
    made->adjust->length_case = FEDAGG__V1__ADJUSTMENT__LENGTH_ROUNDS;
    if (settings->rounds != NOT_GIVEN) {
        made->adjust->rounds = settings->rounds;
    } else if (status->rounds > 0) { /* a run with no end stays so */
        made->adjust->rounds = fa_max(status->rounds, status->version) + settings->more_rounds;
    }
}

int fa_command_extend(int argc, char **argv)
{
    return run(&extend_syntax, make_extend, argc, argv);
}

/* ---- adjust */

static bool read_word(const char *text, void *field, fa_error *err)
{
    word_list *list = field;
    if (list->count == FA_COUNT(list->items)) {
        return fa_fail(err, FA_INVALID, "it can be given %zu times", list->count);
    }
    list->items[list->count++] = text;
    return true;
}

static const fa_option adjust_options[] = {
    {"clients-per-round", FA_OPTION_COUNT, FIELD(clients_per_round), .min = 1,
     .help = "A round closes when it has this many updates."},
    {"min-clients", FA_OPTION_COUNT, FIELD(min_clients), .min = 1,
     .help = "After --round-timeout has passed, a round closes if it has at least this many updates."},
    {"round-timeout", FA_OPTION_DURATION, FIELD(round_timeout), .min = FA_MILLISECOND,
     .help = "How long a round waits for more updates, counted from its first accepted update."},
    {"set", FA_OPTION_CUSTOM, FIELD(set), "KEY=VALUE", .read = read_word, .repeats = true,
     .help = "Set a value in the task.config of later tasks."},
    {"unset", FA_OPTION_CUSTOM, FIELD(unset), "KEY", .read = read_word, .repeats = true,
     .help = "Remove a key from task.config."},
};

static bool check_adjust(void *context, fa_error *err)
{
    const order_settings *settings = context;
    return settings->clients_per_round > 0 || settings->min_clients > 0 || settings->round_timeout > 0 ||
           settings->set.count > 0 || settings->unset.count > 0 ||
           fa_fail(err, FA_INVALID, "expected something to change, such as --clients-per-round 5");
}

static const fa_syntax adjust_syntax = {
    .command = "adjust",
    .usage = "[options]",
    .about =
        "Change the round size, quorum or timeout, or the clients' settings, starting with the open round. "
        "A change lasts until you start `fedagg serve` with a new value for the same option.",
    .examples = "  fedagg adjust --clients-per-round 8 --min-clients 5 --round-timeout 2m\n"
                "  fedagg adjust --set lr=0.001\n",
    .groups = {OWN_GROUP(adjust_options), FA_REMOTE_GROUP(order_settings)},
    .finish = check_adjust,
};

static void make_adjust(order_settings *settings, const fa_status *status, order *made)
{
    (void)status;
    made->order_case = FEDAGG__V1__CONTROL_REQUEST__ORDER_ADJUST;
    Fedagg__V1__Adjustment *adjustment = made->adjust = &settings->adjustment;
    adjustment->clients_per_round = settings->clients_per_round;
    adjustment->min_clients = settings->min_clients;
    adjustment->round_timeout_ms = settings->round_timeout / FA_MILLISECOND;
    adjustment->set = (char **)settings->set.items;
    adjustment->n_set = settings->set.count;
    adjustment->unset = (char **)settings->unset.items;
    adjustment->n_unset = settings->unset.count;
}

int fa_command_adjust(int argc, char **argv)
{
    return run(&adjust_syntax, make_adjust, argc, argv);
}

/* ---- block and unblock */

static const fa_syntax block_syntax = {
    .command = "block",
    .usage = "NAME [options]",
    .about = "Stop giving tasks to a client, and refuse its updates. An update that has already been counted "
             "still counts.",
    .examples = "  fedagg block site-c\n",
    .operand = "NAME",
    .operand_field = FIELD(client),
    .groups = {FA_REMOTE_GROUP(order_settings)},
};

static const fa_syntax unblock_syntax = {
    .command = "unblock",
    .usage = "NAME [options]",
    .about = "Let a blocked client take part again.",
    .examples = "  fedagg unblock site-c\n",
    .operand = "NAME",
    .operand_field = FIELD(client),
    .groups = {FA_REMOTE_GROUP(order_settings)},
};

static void make_block(order_settings *settings, const fa_status *status, order *made)
{
    (void)status;
    made->order_case = FEDAGG__V1__CONTROL_REQUEST__ORDER_BLOCK;
    made->block = (char *)settings->client;
}

static void make_unblock(order_settings *settings, const fa_status *status, order *made)
{
    (void)status;
    made->order_case = FEDAGG__V1__CONTROL_REQUEST__ORDER_UNBLOCK;
    made->unblock = (char *)settings->client;
}

int fa_command_block(int argc, char **argv)
{
    return run(&block_syntax, make_block, argc, argv);
}

int fa_command_unblock(int argc, char **argv)
{
    return run(&unblock_syntax, make_unblock, argc, argv);
}

/* ---- rollback */

static const fa_option rollback_options[] = {
    {"to", FA_OPTION_COUNT, FIELD(version), .help = "The version to restore. It must still be on disk."},
};

static const fa_syntax rollback_syntax = {
    .command = "rollback",
    .usage = "--to VERSION [options]",
    .about = "Publish a copy of an earlier version as the next version. The open round's updates are "
             "discarded.",
    .examples = "  fedagg block site-c && fedagg rollback --to 17\n",
    .groups = {OWN_GROUP(rollback_options), FA_REMOTE_GROUP(order_settings)},
    .required = {"to"},
};

static void make_rollback(order_settings *settings, const fa_status *status, order *made)
{
    (void)status;
    made->order_case = FEDAGG__V1__CONTROL_REQUEST__ORDER_ROLL_BACK;
    made->roll_back = &settings->rollback;
    made->roll_back->version = settings->version;
    memcpy(&made->roll_back->order_id, fa_digest_random().bytes, sizeof made->roll_back->order_id);
}

int fa_command_rollback(int argc, char **argv)
{
    return run(&rollback_syntax, make_rollback, argc, argv);
}
