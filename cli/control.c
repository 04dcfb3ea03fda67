/* The commands that control a live run. */
#include <math.h>
#include <string.h>

#include "cli/output.h"
#include "cli/remote.h"
#include "clients/c/client.h"
#include "core/checked.h"
#include "core/clock.h"
#include "core/digest.h"
#include "core/text.h"
#include "server/base/options/values.h"

#define FIELD(member) offsetof(control_settings, member)
#define OWN_GROUP(table)                                                                                     \
    {                                                                                                        \
        "Command", FA_REGISTRY("option", table)                                                              \
    }
#define KIND(name) FEDAGG__V1__CONTROL_REQUEST__ORDER_##name
#define NOT_GIVEN UINT64_MAX

/* Most options are read straight into the request or its parts. */
typedef struct control_settings {
    fa_remote_settings remote;
    Fedagg__V1__ControlRequest request;
    Fedagg__V1__Adjustment adjustment;
    Fedagg__V1__Rollback rollback;
    uint64_t more_rounds, round_timeout;
    fa_text_list set, unset;
    /* Optional. It completes the request from the status once, so that the request is safe to send again. */
    void (*complete)(struct control_settings *settings, const fa_status *status);
} control_settings;

static bool send_command(fa_client *client, void *context, fa_error *err)
{
    control_settings *settings = context;
    const fa_status *status = fa_client_status(client, err);
    if (!status) {
        return false;
    }
    settings->request.run_id = (char *)status->run_id;
    if (settings->complete) {
        settings->complete(settings, status);
    }
    Fedagg__V1__ControlResponse *answer =
        fa_client_ask(client, &fa_method_control, &settings->request.base, err);
    if (answer && !settings->remote.json) {
        fa_text_scrub(answer->summary);
        printf("%s: %s\n", answer->repeated ? "No change" : "Done", answer->summary);
        return true;
    }
    return answer && fa_output_message(&answer->base, err);
}

/* ---- pause and resume */

static const fa_syntax pause_syntax = {
    .command = "pause",
    .usage = "[options]",
    .about = "Pause the run. The daemon gives out no training tasks, counts no updates and stops the round's "
             "timer. Clients wait until `fedagg resume`.",
    .examples = "  fedagg pause --server host:7070\n",
    .groups = {FA_REMOTE_GROUP(control_settings)},
};

static const fa_syntax resume_syntax = {
    .command = "resume",
    .usage = "[options]",
    .about = "Resume a paused run.",
    .examples = "  fedagg resume --server host:7070\n",
    .groups = {FA_REMOTE_GROUP(control_settings)},
};

static void complete_pause(control_settings *settings, const fa_status *status)
{
    (void)status;
    settings->request.paused = true;
}

/* ---- close */

static const fa_option close_options[] = {
    {"round", FA_OPTION_COUNT, FIELD(request.close_round), .min = 1, .implied = "the open round",
     .help = "Close only this round. Do nothing if it has already closed."},
};

static const fa_syntax close_syntax = {
    .command = "close",
    .usage = "[options]",
    .about = "Close the open round now with the updates that it has, even if they are fewer than "
             "--min-clients.",
    .examples = "  fedagg close --round 12\n",
    .groups = {OWN_GROUP(close_options), FA_REMOTE_GROUP(control_settings)},
};

static void complete_close(control_settings *settings, const fa_status *status)
{
    if (settings->request.close_round == 0) {
        settings->request.close_round = status->version + 1;
    }
}

/* ---- extend */

static const fa_option extend_options[] = {
    {"by", FA_OPTION_COUNT, FIELD(more_rounds), .min = 1, .max = UINT64_C(1) << 31,
     .help = "Add this many rounds."},
    {"rounds", FA_OPTION_COUNT, FIELD(adjustment.rounds), .max = UINT64_C(1) << 31,
     .help = "Set the total number of rounds, or 0 for no limit. This can also shorten the run."},
};

static bool check_extend(void *context, fa_error *err)
{
    const control_settings *settings = context;
    return (settings->adjustment.rounds != NOT_GIVEN) != (settings->more_rounds > 0) ||
           fa_fail(err, FA_INVALID, "expected either --by or --rounds");
}

static const fa_syntax extend_syntax = {
    .command = "extend",
    .usage = "--by N | --rounds N [options]",
    .about = "Give the run more rounds, even if it has finished.",
    .examples = "  fedagg extend --by 10\n",
    .groups = {OWN_GROUP(extend_options), FA_REMOTE_GROUP(control_settings)},
    .finish = check_extend,
};

static void complete_extend(control_settings *settings, const fa_status *status)
{
    Fedagg__V1__Adjustment *adjustment = settings->request.adjust = &settings->adjustment;
    adjustment->length_case = FEDAGG__V1__ADJUSTMENT__LENGTH_ROUNDS;
    if (adjustment->rounds == NOT_GIVEN) { /* a run with no end stays so */
        adjustment->rounds =
            status->rounds > 0 ? fa_max(status->rounds, status->version) + settings->more_rounds : 0;
    }
}

/* ---- adjust */

static bool read_word(const char *text, void *field, fa_error *err)
{
    fa_text_list *list = field;
    if (list->count == FA_COUNT(list->items)) {
        return fa_fail(err, FA_INVALID, "it can be given %zu times", list->count);
    }
    list->items[list->count++] = text;
    return true;
}

static bool read_rate(const char *text, void *field, fa_error *err)
{
    return fa_read_positive_or_auto(text, field, err) &&
           (!isnan(*(double *)field) ||
            fa_fail(err, FA_INVALID, "expected a number above 0, got '%s'", text));
}

static const fa_option adjust_options[] = {
    {"clients-per-round", FA_OPTION_COUNT, FIELD(adjustment.clients_per_round), .min = 1,
     .help = "A round closes when it has this many updates."},
    {"min-clients", FA_OPTION_COUNT, FIELD(adjustment.min_clients), .min = 1,
     .help = "After --round-timeout has passed, a round closes if it has at least this many updates."},
    {"round-timeout", FA_OPTION_DURATION, FIELD(round_timeout), .min = FA_MILLISECOND,
     .help = "How long a round waits for more updates, counted from its first accepted update."},
    {"server-lr", FA_OPTION_NUMBER, FIELD(adjustment.server_lr), .read = read_rate,
     .help = "The server optimiser's learning rate. The answer names the first round that uses it."},
    {"set", FA_OPTION_CUSTOM, FIELD(set), "KEY=VALUE", .read = read_word, .repeats = true,
     .help = "Set a value in the task.config of later tasks."},
    {"unset", FA_OPTION_CUSTOM, FIELD(unset), "KEY", .read = read_word, .repeats = true,
     .help = "Remove a key from task.config."},
};

static bool check_adjust(void *context, fa_error *err)
{
    const control_settings *settings = context;
    return settings->adjustment.clients_per_round > 0 || settings->adjustment.min_clients > 0 ||
           settings->round_timeout > 0 || settings->set.count > 0 || settings->unset.count > 0 ||
           settings->adjustment.server_lr > 0 ||
           fa_fail(err, FA_INVALID, "expected something to change, such as --clients-per-round 5");
}

static const fa_syntax adjust_syntax = {
    .command = "adjust",
    .usage = "[options]",
    .about =
        "Change the round size, quorum or timeout, the server's learning rate, or the clients' settings, "
        "starting with the open round. "
        "A change lasts until you start `fedagg serve` with a new value for the same option.",
    .examples = "  fedagg adjust --clients-per-round 8 --min-clients 5 --round-timeout 2m\n"
                "  fedagg adjust --server-lr 0.4\n"
                "  fedagg adjust --set lr=0.001\n",
    .groups = {OWN_GROUP(adjust_options), FA_REMOTE_GROUP(control_settings)},
    .finish = check_adjust,
};

static void complete_adjust(control_settings *settings, const fa_status *status)
{
    (void)status;
    Fedagg__V1__Adjustment *adjustment = settings->request.adjust = &settings->adjustment;
    adjustment->round_timeout_ms = settings->round_timeout / FA_MILLISECOND;
    if (adjustment->server_lr > 0) {
        adjustment->rate_case = FEDAGG__V1__ADJUSTMENT__RATE_SERVER_LR;
    }
    adjustment->set = (char **)settings->set.items;
    adjustment->n_set = settings->set.count;
    adjustment->unset = (char **)settings->unset.items;
    adjustment->n_unset = settings->unset.count;
}

/* ---- block and unblock */

static const fa_syntax block_syntax = {
    .command = "block",
    .usage = "NAME [options]",
    .about = "Stop giving tasks to a client, and refuse its updates. An update that has already been counted "
             "still counts.",
    .examples = "  fedagg block site-c\n",
    .operand = "NAME",
    .operand_field = FIELD(request.block),
    .groups = {FA_REMOTE_GROUP(control_settings)},
};

static const fa_syntax unblock_syntax = {
    .command = "unblock",
    .usage = "NAME [options]",
    .about = "Let a blocked client take part again.",
    .examples = "  fedagg unblock site-c\n",
    .operand = "NAME",
    .operand_field = FIELD(request.unblock),
    .groups = {FA_REMOTE_GROUP(control_settings)},
};

/* ---- rollback */

static const fa_option rollback_options[] = {
    {"to", FA_OPTION_COUNT, FIELD(rollback.version),
     .help = "The version to restore. It must still be on disk."},
};

static const fa_syntax rollback_syntax = {
    .command = "rollback",
    .usage = "--to VERSION [options]",
    .about = "Publish a copy of an earlier version as the next version. The open round's updates are "
             "discarded.",
    .examples = "  fedagg block site-c && fedagg rollback --to 17\n",
    .groups = {OWN_GROUP(rollback_options), FA_REMOTE_GROUP(control_settings)},
    .required = {"to"},
};

static void complete_rollback(control_settings *settings, const fa_status *status)
{
    (void)status;
    settings->request.roll_back = &settings->rollback;
    memcpy(&settings->rollback.order_id, fa_digest_random().bytes, sizeof settings->rollback.order_id);
}

/* ---- The commands */

typedef struct {
    const char *name;
    const fa_syntax *syntax;
    Fedagg__V1__ControlRequest__OrderCase kind;
    void (*complete)(control_settings *settings, const fa_status *status);
} control_command;

static const control_command commands[] = {
    {"pause", &pause_syntax, KIND(PAUSED), complete_pause},
    {"resume", &resume_syntax, KIND(PAUSED), NULL},
    {"close", &close_syntax, KIND(CLOSE_ROUND), complete_close},
    {"extend", &extend_syntax, KIND(ADJUST), complete_extend},
    {"adjust", &adjust_syntax, KIND(ADJUST), complete_adjust},
    {"block", &block_syntax, KIND(BLOCK), NULL},
    {"unblock", &unblock_syntax, KIND(UNBLOCK), NULL},
    {"rollback", &rollback_syntax, KIND(ROLL_BACK), complete_rollback},
};

int fa_command_control(int argc, char **argv)
{
    const control_command *command =
        fa_registry_find(&(fa_registry)FA_REGISTRY("command", commands), argv[0]);
    control_settings settings = {.request = FEDAGG__V1__CONTROL_REQUEST__INIT,
                                 .adjustment = FEDAGG__V1__ADJUSTMENT__INIT,
                                 .rollback = FEDAGG__V1__ROLLBACK__INIT,
                                 .complete = command->complete};
    settings.request.order_case = command->kind;
    settings.adjustment.rounds = NOT_GIVEN;
    return fa_remote_command(command->syntax, argc, argv, &settings, send_command);
}
