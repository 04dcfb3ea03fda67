/* Usage: etcd_driver ENDPOINTS TIMEOUT_MS [CA CERTIFICATE KEY], where an empty path is none.
 *
 * Holds a client of etcd with the prefix /test/, and a mirror of live/. Each line of input is a command,
 * which is answered by one line: "ok" and its results, or an error's code and message. SIGUSR1 interrupts the
 * client. */
#include <inttypes.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

#include "core/checked.h"
#include "core/clock.h"
#include "etcd/mvcc.pb-c.h"
#include "server/base/thread.h"
#include "server/cluster/etcd/mirror.h"

static fa_etcd *etcd;
static fa_mirror *mirror;
static atomic_long wakes;
static atomic_bool leaving;
static char *line_rest;
static FILE *results;

static const char *word(void)
{
    const char *next = strtok_r(NULL, " \n", &line_rest);
    return next ? next : "";
}

static int64_t number(void)
{
    return strtoll(word(), NULL, 10);
}

static void say_number(int64_t value)
{
    fprintf(results, " %" PRId64, value);
}

static bool say_item(void *context, const fa_etcd_item *item, fa_error *err)
{
    (void)context;
    (void)err;
    fprintf(results, " %s,%lu,%" PRId64 ",%" PRId64 ",%" PRId64 ",%" PRId64, item->key,
            crc32(0, item->value, (unsigned)item->size), item->created, item->modified, item->version,
            item->lease);
    return true;
}

/* Steps: at KEY REVISION, below KEY VERSION, put KEY SIZE LEASE, delete KEY, clear START.
 * A value is a message whose field 1 holds that many zeros. */
static bool transact(fa_error *err)
{
    static uint8_t zeros[2 << 20];
    static fa_etcd_condition conditions[FA_ETCD_MAX_STEPS + 1];
    static fa_etcd_change changes[FA_ETCD_MAX_STEPS + 1];
    static Mvccpb__KeyValue values[FA_ETCD_MAX_STEPS + 1];
    fa_etcd_transaction transaction = {.conditions = conditions, .changes = changes};
    for (const char *step; *(step = word());) {
        const char *key = word();
        if (strcmp(step, "at") == 0 || strcmp(step, "below") == 0) {
            conditions[transaction.condition_count++] = (fa_etcd_condition){
                *step == 'a' ? FA_ETCD_MODIFIED_AT : FA_ETCD_VERSION_BELOW, key, number()};
        } else if (strcmp(step, "put") == 0) {
            Mvccpb__KeyValue *value = &values[transaction.change_count];
            mvccpb__key_value__init(value);
            value->key = (ProtobufCBinaryData){(size_t)number(), zeros};
            changes[transaction.change_count++] =
                (fa_etcd_change){FA_ETCD_PUT, key, value->key.len ? &value->base : NULL, number()};
        } else {
            changes[transaction.change_count++] =
                (fa_etcd_change){*step == 'd' ? FA_ETCD_DELETE : FA_ETCD_DELETE_ALL, key};
        }
    }
    int64_t revision = 0;
    bool ok = fa_etcd_transact(etcd, &transaction, &revision, err);
    say_number(revision);
    return ok;
}

static bool list(fa_error *err)
{
    return fa_etcd_list(etcd, word(), say_item, NULL, err);
}

static bool compact(fa_error *err)
{
    return fa_etcd_compact(etcd, number(), err);
}

static bool grant(fa_error *err)
{
    int64_t lease = 0;
    bool ok = fa_etcd_grant(etcd, (uint64_t)number() * FA_MILLISECOND, &lease, err);
    say_number(lease);
    return ok;
}

static bool revoke_lease(fa_error *err)
{
    return fa_etcd_revoke(etcd, number(), err);
}

static bool update(fa_error *err)
{
    return fa_mirror_update(mirror, err);
}

static bool await(fa_error *err)
{
    return fa_mirror_await(mirror, number(), err);
}

static bool show_state(fa_error *err)
{
    (void)err;
    say_number(fa_mirror_revision(mirror));
    say_number(fa_etcd_lease_state(etcd));
    say_number(wakes);
    return true;
}

static bool find(fa_error *err)
{
    const fa_etcd_item *item = fa_mirror_find(mirror, word());
    return !item || say_item(NULL, item, err);
}

static bool show_since(fa_error *err)
{
    for (const fa_etcd_item *item = fa_mirror_since(mirror, number()); item; item = fa_mirror_next(item)) {
        say_item(NULL, item, err);
    }
    return true;
}

static bool show_folder(fa_error *err)
{
    for (const fa_etcd_item *item = fa_mirror_first_in(mirror, word()); item;
         item = fa_mirror_next_in(item)) {
        say_item(NULL, item, err);
    }
    return true;
}

static bool obey(const char *name, fa_error *err)
{
    static const struct {
        const char *name;
        bool (*run)(fa_error *err);
    } commands[] = {
        {"transact", transact},   {"list", list},        {"compact", compact},    {"grant", grant},
        {"revoke", revoke_lease}, {"update", update},    {"await", await},        {"state", show_state},
        {"find", find},           {"since", show_since}, {"folder", show_folder},
    };
    for (size_t i = 0; name && i < FA_COUNT(commands); i++) {
        if (strcmp(name, commands[i].name) == 0) {
            return commands[i].run(err);
        }
    }
    return fa_fail(err, FA_INVALID, "no such command");
}

static void answer(bool ok, const char *text, const fa_error *err)
{
    printf("%s %s\n", fa_code_name(ok ? FA_OK : err->code), ok ? text : err->message);
    fflush(stdout);
}

static void serve(void)
{
    char *line = NULL;
    size_t capacity = 0;
    while (getline(&line, &capacity, stdin) > 0) {
        char *text = NULL;
        size_t size;
        results = open_memstream(&text, &size);
        fa_error err;
        bool ok = obey(strtok_r(line, " \n", &line_rest), &err);
        fclose(results);
        answer(ok, text, &err);
        free(text);
    }
    free(line);
}

static void count_wake(void *context)
{
    (void)context;
    wakes++;
}

static void *await_signals(void *signals)
{
    for (int which; sigwait(signals, &which) == 0 && !leaving;) {
        fa_etcd_interrupt(etcd);
    }
    return NULL;
}

static const char *path_at(int count, char **arguments, int index)
{
    return index < count && *arguments[index] ? arguments[index] : NULL;
}

int main(int count, char **arguments)
{
    if (count < 3) {
        return EXIT_FAILURE;
    }
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGUSR1);
    pthread_sigmask(SIG_BLOCK, &signals, NULL);
    fa_etcd_options options = {
        .endpoints = arguments[1],
        .prefix = "/test/",
        .ca = path_at(count, arguments, 3),
        .certificate = path_at(count, arguments, 4),
        .key = path_at(count, arguments, 5),
        .timeout = strtoull(arguments[2], NULL, 10) * FA_MILLISECOND,
    };
    fa_error err;
    fa_thread listener = {0};
    bool ok = fa_etcd_check(&options, &err) && (etcd = fa_etcd_open(&options, &err)) != NULL &&
              (mirror = fa_mirror_open(etcd, "live/", count_wake, NULL, &err)) != NULL &&
              fa_thread_start(&listener, "signals", await_signals, &signals, &err);
    answer(ok, "", &err);
    if (ok) {
        serve();
        leaving = true;
        pthread_kill(listener.id, SIGUSR1);
        fa_thread_join(&listener);
    }
    fa_mirror_close(mirror);
    fa_etcd_close(etcd);
    return EXIT_SUCCESS;
}
