/* Both ends of the Peer service, over loopback: the real routes on a real run, and a stand-in that answers
 * wrongly. */
#include "tests/unit/unit.h"

#include <fcntl.h>
#include <ftw.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "core/checked.h"
#include "core/clock.h"
#include "rpc/aggregator.h"
#include "rpc/bounds.h"
#include "rpc/channel.h"
#include "server/aggregate/fold/merge.h"
#include "server/api/grpc/first_model.h"
#include "server/api/grpc/routes.h"
#include "server/api/service.h"
#include "server/api/topology.h"
#include "server/cluster/peer/call.h"
#include "server/cluster/peer/service.h"
#include "server/daemon/config/config.h"
#include "server/store/optimizer_state.h"
#include "tests/unit/rpc/mint.h"
#include "tests/unit/server/scrape.h"
#include "tests/unit/server/site.h"
#include "tests/unit/server/stall.h"

#define SECRET "0123456789abcdef0123456789abcdef"
#define MODEL FEDAGG__CLUSTER__FILE_REQUEST__KIND__MODEL
#define OPTIMIZER FEDAGG__CLUSTER__FILE_REQUEST__KIND__OPTIMIZER
#define LEDGER FEDAGG__CLUSTER__FILE_REQUEST__KIND__LEDGER

static fa_error err;

#define assert_fails(call, expected, part)                                                                   \
    do {                                                                                                     \
        assert_false(call);                                                                                  \
        assert_contains(err.message, part);                                                                  \
        assert_int_equal(err.code, expected);                                                                \
    } while (0)

/* ---- A replica */

typedef struct {
    char folder[32];
    fa_path fetched;
    fa_run_options config;
    fa_access_options access;
    site site;
    fa_host host;
    fa_run_slot *slot;
    fa_peer_export export;
    fa_service service;
    fa_route *routes;
    fa_tls *tls;
    fa_rpc_server *server;
    fa_peer peer;
} replica;

static fa_rpc_server *serve(fa_rpc_server_options options, fa_peer *peer)
{
    options.listen = "127.0.0.1:0";
    options.loops = 2;
    fa_rpc_server *server = fa_rpc_server_create(&options, &err);
    assert_true(server && fa_rpc_server_start(server, &err));
    snprintf(peer->address, sizeof peer->address, "%s", fa_rpc_server_address(server));
    peer->secret = SECRET;
    peer->patience = 60 * FA_SECOND;
    return server;
}

/* Nothing but a pin could make a caller trust this certificate. The server asks for clients' as well. */
static void add_tls(replica *self)
{
    minted authority = mint(NULL, "authority", NULL, 1);
    minted own = mint(&authority, "replica", "DNS:elsewhere.invalid", -1);
    self->tls =
        fa_tls_create_server(&(fa_tls_options){own.certificate, own.key, authority.certificate}, &err);
    fa_certificate certificate;
    assert_true(self->tls && fa_tls_own_certificate(self->tls, &certificate));
    self->peer.has_certificate = true;
    memcpy(self->peer.certificate, certificate.sha256, sizeof certificate.sha256);
    self->access.client_ca = "given";
}

/* The state comes as whether to use TLS. */
static int start(void **state)
{
    replica *self = calloc(1, sizeof *self);
    *self = (replica){.folder = "/tmp/fedagg-peers-XXXXXX", .site = open_site(FA_F64, false, TENSORS)};
    self->config = (fa_run_options){.state_dir = mkdtemp(self->folder),
                                    .aggregate.aggregator = "fedavg",
                                    .aggregate.optimizer.name = "none",
                                    .aggregate.accumulate = FA_F64,
                                    .rounds = 2,
                                    .aggregate.clients_per_round = 2,
                                    .aggregate.min_clients = 2,
                                    .evaluate_every = 1,
                                    .memory_budget = 8 << 20,
                                    .disk_budget = 8 << 20,
                                    .aggregate.threads = 1,
                                    .daemon.syntax = &fa_serve_syntax};
    self->fetched = fa_path_of("%s/fetched", self->folder);
    if (*state) {
        add_tls(self);
    }
    static const fa_service_topology topology = {.routes = fa_peer_routes, .admit = fa_peer_admit};
    self->service.host = &self->host;
    self->service.topology = &topology;
    assert_true(fa_host_open(&self->host, &self->config, &(fa_meter_options){0}, true, &err));
    self->service.run_table = fa_run_table_create(&self->host, &err);
    assert_non_null(self->service.run_table);
    self->slot = fa_run_table_cede(self->service.run_table, "the test changes the run");
    assert_true(
        fa_run_table_open(self->service.run_table, self->site.model, &err) &&
        fa_access_open(&self->service.access, &self->access, "127.0.0.1:0", true, &self->host.home, &err) &&
        fa_fs_make_directory(fa_offer_state(&self->slot->state).models.text, &err));
    fa_peer_export_init(&self->export);
    fa_peer_export_set_secret(&self->export, SECRET);
    self->service.route_context = &self->export;
    size_t route_count;
    self->routes = fa_service_routes(&self->service, &route_count, &err);
    self->server = serve((fa_rpc_server_options){.routes = self->routes,
                                                 .route_count = route_count,
                                                 .admit = fa_service_admit,
                                                 .service = &self->service,
                                                 .tls = self->tls},
                         &self->peer);
    *state = self;
    return 0;
}

static void await_exchanges(const replica *self, size_t count)
{
    while (self->service.exchanges != count) {
        usleep(1000);
    }
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk)
{
    (void)status, (void)kind, (void)walk;
    return remove(path);
}

static int stop(void **state)
{
    replica *self = *state;
    await_exchanges(self, 0);
    assert_int_equal(self->export.readers, 0);
    fa_run_table_stop(self->service.run_table);
    fa_disk_workers_free(self->host.workers);
    self->host.workers = NULL;
    fa_rpc_server_free(self->server);
    free(self->routes);
    fa_access_close(&self->service.access);
    fa_run_table_free(self->service.run_table);
    fa_host_close(&self->host);
    fa_tls_free(self->tls);
    close_site(&self->site);
    int outcome = nftw(self->folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
    free(self);
    return outcome;
}

/* ---- Who may call */

static void only_the_secret_opens_the_service(void **state)
{
    replica *self = *state;
    assert_true(fa_peer_ping(&self->peer, &err));

    char admin[FA_RPC_MAX_BEARER] = "";
    FILE *file = fopen(self->service.access.admin_token.text, "r");
    assert_int_equal(fscanf(file, "%127s", admin), 1);
    fclose(file);
    fa_caller caller;
    assert_true(fa_access_bearer(&self->service.access, admin, &caller, &err) &&
                caller.role == FA_ROLE_ADMIN);

    const char *others[] = {NULL, admin, "0123456789abcdef", (SECRET "0"),
                            "0123456789abcdef0123456789abcdee"};
    for (size_t i = 0; i < FA_COUNT(others); i++) {
        fa_peer peer = self->peer;
        peer.secret = others[i];
        assert_fails(fa_peer_ping(&peer, &err), FA_UNAUTHENTICATED, "lacks the cluster's secret");
        assert_fails(fa_peer_merge_sum(&peer, &(fa_sum_label){1}, &self->site.left, &err), FA_UNAUTHENTICATED,
                     "lacks the cluster's secret");
        assert_fails(fa_peer_fetch_file(&peer, MODEL, 0, (fa_digest){0}, self->fetched.text, &err),
                     FA_UNAUTHENTICATED, "lacks the cluster's secret");
    }
}

static void the_secret_opens_nothing_else(void **state)
{
    const replica *self = *state;
    Fedagg__V1__AuditRequest audit = FEDAGG__V1__AUDIT_REQUEST__INIT;
    assert_fails(fa_peer_call(&self->peer, &fa_method_read_audit, &audit.base, &(fa_peer_reader){0}, &err),
                 FA_UNAUTHENTICATED, "is for admins");
    Fedagg__V1__StatusRequest status = FEDAGG__V1__STATUS_REQUEST__INIT;
    assert_fails(fa_peer_call(&self->peer, &fa_method_status, &status.base, &(fa_peer_reader){0}, &err),
                 FA_UNAUTHENTICATED, "needs credentials");
}

static void the_table_gives_out_its_run_by_id_or_name(void **state)
{
    replica *self = *state;
    fa_run_table *table = self->service.run_table;
    const fa_run_query queries[] = {
        {0}, {"", ""}, {.id = self->slot->state.run_id.text}, {.name = FA_FIRST_RUN}};
    for (size_t i = 0; i < FA_COUNT(queries); i++) {
        assert_ptr_equal(fa_run_table_acquire(table, queries[i], &err), self->slot);
        assert_int_equal(self->slot->holders, 1);
        fa_slot_release(self->slot);
    }
    assert_fails(fa_run_table_acquire(table, (fa_run_query){.id = FA_FIRST_RUN}, &err), FA_WRONG_RUN,
                 "not run first");
    assert_fails(fa_run_table_acquire(table, (fa_run_query){.name = "second"}, &err), FA_WRONG_RUN,
                 "'second'");

    fa_slot_close(self->slot);
    assert_fails(fa_run_table_acquire(table, (fa_run_query){.is_brief = true}, &err), FA_UNAVAILABLE,
                 "changing");
    fa_slot_unload(self->slot);
    assert_fails(fa_run_table_acquire(table, (fa_run_query){0}, &err), FA_UNAVAILABLE, "changing");
    assert_ptr_equal(fa_run_table_acquire(table, (fa_run_query){.is_brief = true}, &err), self->slot);
    fa_slot_release(self->slot);
    assert_int_equal(self->slot->holders, 0);
}

static void a_server_that_is_not_ready_says_why(void **state)
{
    replica *self = *state;
    fa_slot_close(self->slot);
    assert_fails(fa_peer_ping(&self->peer, &err), FA_UNAVAILABLE, "changing its run");
    fa_slot_drop_run(self->slot);
    fa_slot_reopen(self->slot);
    assert_fails(fa_peer_ping(&self->peer, &err), FA_UNAVAILABLE, "has not loaded the run");
    assert_fails(fa_peer_merge_sum(&self->peer, &(fa_sum_label){1}, &self->site.left, &err), FA_UNAVAILABLE,
                 "has not loaded the run");
    assert_fails(fa_peer_fetch_file(&self->peer, MODEL, 0, (fa_digest){0}, self->fetched.text, &err),
                 FA_UNAVAILABLE, "has not loaded the run");
    fa_peer_export_set_secret(&self->export, "");
    self->peer.secret = "";
    assert_fails(fa_peer_ping(&self->peer, &err), FA_UNAVAILABLE, "has yet to join");
}

static void a_server_in_no_cluster_has_no_peer_service(void **state)
{
    (void)state;
    fa_service service = {.topology = &fa_standalone_service};
    fa_rpc_server_options options = {.admit = fa_service_admit, .service = &service};
    fa_route *routes = fa_service_routes(&service, &options.route_count, &err);
    options.routes = routes;
    fa_peer peer = {0};
    fa_rpc_server *server = serve(options, &peer);
    assert_fails(fa_peer_ping(&peer, &err), FA_UNSUPPORTED, "Ping");
    fa_rpc_server_free(server);
    free(routes);
}

static void only_the_pinned_certificate_is_trusted(void **state)
{
    replica *self = *state;
    self->peer.certificate[31] ^= 1;
    assert_fails(fa_peer_ping(&self->peer, &err), FA_UNAUTHENTICATED, "not the one that was expected");
    self->peer.has_certificate = false;
    assert_fails(fa_peer_ping(&self->peer, &err), FA_UNAUTHENTICATED, "TLS");
}

/* ---- Sums */

static void merged_sums_are_those_folded_in_one_place(void **state)
{
    replica *self = *state;
    double least_sent = 0;
    for (int kind = 0; kind < 3; kind++) {
        site sums = open_site(kind == 0 ? FA_F32 : FA_F64, kind == 2, TENSORS);
        for (size_t split = 0; split <= CLIENTS; split += 2) {
            fold_apart(&sums, whole_weights, split);
            fa_sum_label exported = {7, split, CLIENTS - split, 1, fa_digest_random()};
            fa_sum_label label = {7, split};
            fa_peer_export_sum(&self->export, &sums.right, &exported);
            assert_true(fa_peer_merge_sum(&self->peer, &label, &sums.left, &err));
            fa_peer_export_withdraw(&self->export);
            assert_memory_equal(&label, &exported, sizeof label);
            assert_same_state(&sums.whole, &sums.left, 0);
            for (size_t i = 0; i < fa_aggregate_section_count(&sums.right); i++) {
                least_sent += (double)fa_aggregate_section(&sums.right, i).size;
            }
        }
        close_site(&sums);
    }
    await_exchanges(self, 0);
    double sent = scrape(self->host.meter, "fedagg_request_bytes_sum{call=\"ReadSum\",kind=\"out\"");
    assert_true(sent > least_sent && sent < least_sent * 1.001);
}

static void a_sum_of_another_type_is_refused(void **state)
{
    replica *self = *state;
    site other = open_site(FA_F32, false, TENSORS);
    fa_peer_export_sum(&self->export, &other.right, &(fa_sum_label){1});
    assert_fails(fa_peer_merge_sum(&self->peer, &(fa_sum_label){1}, &self->site.left, &err), FA_INVALID,
                 "not summed in the same way");
    fa_peer_export_withdraw(&self->export);
    close_site(&other);
}

typedef struct {
    replica *replica;
    int ticks;
} waiting;

/* Sums of the wrong round and discards come first, for longer than the caller's patience. */
static bool export_late(void *context)
{
    waiting *self = context;
    fa_peer_export *export = &self->replica->export;
    const site *sums = &self->replica->site;
    if (++self->ticks % 6 == 1 && self->ticks <= 13) {
        fa_peer_export_withdraw(export);
        fa_sum_label labels[] = {{2, 1}, {3, 0}, {3, 1}};
        fa_peer_export_sum(export, self->ticks == 13 ? &sums->right : &sums->whole, &labels[self->ticks / 6]);
    }
    return true;
}

static void a_call_waits_for_the_sum_that_it_asks_for(void **state)
{
    replica *self = *state;
    fold_apart(&self->site, whole_weights, 3);
    self->peer.patience = FA_SECOND;
    self->peer.is_wanted = export_late;
    self->peer.context = &(waiting){self};
    assert_true(fa_peer_merge_sum(&self->peer, &(fa_sum_label){3, 1}, &self->site.left, &err));
    assert_same_state(&self->site.whole, &self->site.left, 0);
}

static bool is_wanted_until_it_waits(void *context)
{
    return ((replica *)context)->service.exchanges == 0;
}

static bool close_once_it_waits(void *context)
{
    replica *self = context;
    if (self->service.exchanges > 0) {
        fa_slot_close(self->slot);
    }
    return true;
}

static void either_end_can_stop_the_wait(void **state)
{
    replica *self = *state;
    self->peer.context = self;
    self->peer.is_wanted = is_wanted_until_it_waits;
    assert_fails(fa_peer_merge_sum(&self->peer, &(fa_sum_label){1}, &self->site.left, &err), FA_CANCELLED,
                 "no longer wanted");
    await_exchanges(self, 0);
    self->peer.is_wanted = close_once_it_waits;
    assert_fails(fa_peer_merge_sum(&self->peer, &(fa_sum_label){1}, &self->site.left, &err), FA_UNAVAILABLE,
                 "the replica at 127.0.0.1");
}

static void ignore_message(void *context, const ProtobufCMessage *message)
{
    (void)context, (void)message;
}

static void on_stalled_close(void *loop, const fa_error *outcome)
{
    err = *outcome;
    event_base_loopbreak(loop);
}

/* Returns the sum's outcome for a caller that stops taking it. The sum is freed as soon as
 * it is withdrawn, so any later use of it would crash. */
static fa_code stall_and_withdraw(replica *self, uint64_t elements)
{
    fa_model *model = fa_model_create(&err);
    assert_true(fa_model_add(model, &(fa_tensor){"w", FA_F32, FA_DENSE, 1, &elements}, &err) &&
                fa_model_allocate(model, &err));
    fa_schema *schema = fa_schema_create(model, &self->site.schema->rules, &err);
    fa_aggregate sum;
    assert_true(fa_aggregate_init(&sum, schema, &err));
    sum.tensors[0].has_sum = true;
    fa_peer_export_sum(&self->export, &sum, &(fa_sum_label){0});

    static const fa_call_handler handler = {.on_message = ignore_message, .on_close = on_stalled_close};
    struct event_base *loop = event_base_new();
    fa_tls *tls = self->tls ? fa_tls_create_pinned(self->peer.certificate, &err) : NULL;
    fa_channel *channel = fa_channel_create(
        loop, &(fa_channel_options){self->peer.address, self->peer.patience, SECRET, tls, true}, &err);
    fa_call *call = fa_channel_call(channel, &fa_method_read_sum, &handler, loop, 0, &err);
    Fedagg__Cluster__SumRequest request = FEDAGG__CLUSTER__SUM_REQUEST__INIT;
    fa_call_send(call, &request.base);
    fa_call_end(call);
    stall(call);

    assert_int_equal(self->export.readers, 1);
    fa_peer_export_withdraw(&self->export);
    fa_aggregate_close(&sum);
    fa_schema_free(schema);
    fa_model_free(model);
    event_base_dispatch(loop);
    fa_channel_free(channel);
    fa_tls_free(tls);
    event_base_free(loop);
    return err.code;
}

/* The smaller sum stalls in its last bytes, so the server has finished that call by the time it is withdrawn.
 */
static void withdrawal_does_not_wait_for_a_stalled_caller(void **state)
{
    uint64_t window = FA_RPC_MAX_WINDOW / sizeof(double);
    assert_int_equal(stall_and_withdraw(*state, window * 2), FA_CANCELLED);
    assert_int_equal(stall_and_withdraw(*state, window + 16384), FA_CANCELLED);
}

/* ---- Files */

static fa_digest write_file(fa_path path, size_t size, int seed)
{
    uint8_t *data = malloc(size + 1);
    for (size_t i = 0; i < size; i++) {
        data[i] = (uint8_t)(i % 251 + (size_t)seed);
    }
    int fd = fa_fs_open(path.text, O_WRONLY | O_CREAT, &err);
    assert_true(fd >= 0 && fa_fs_write(fd, data, size, 0, &err));
    fa_fs_close(fd);
    fa_digest digest = fa_digest_of(data, size);
    free(data);
    return digest;
}

static bool fetch(const replica *self, Fedagg__Cluster__FileRequest__Kind kind, uint64_t version,
                  fa_digest digest)
{
    remove(self->fetched.text);
    bool ok = fa_peer_fetch_file(&self->peer, kind, version, digest, self->fetched.text, &err);
    fa_digest found;
    fa_error why;
    assert_true(fa_file_digest(self->fetched.text, &found, &why) ? ok && fa_digest_equal(found, digest)
                                                                 : !ok && why.code == FA_NOT_FOUND);
    assert_int_equal(access(fa_path_of("%s" FA_TEMP_FILE_SUFFIX, self->fetched.text).text, F_OK), -1);
    return ok;
}

static void files_come_whole_or_not_at_all(void **state)
{
    replica *self = *state;
    const fa_state *own = &self->slot->state;
    const size_t sizes[] = {0, 1, 4 << 20, (4 << 20) + 70001};
    double least_sent = 0;
    for (size_t i = 0; i < FA_COUNT(sizes); i++) {
        assert_true(fetch(self, OPTIMIZER, i, write_file(fa_optimizer_state_path(own, i), sizes[i], 0)));
        least_sent += (double)sizes[i];
    }
    await_exchanges(self, 0);
    double sent = scrape(self->host.meter, "fedagg_request_bytes_sum{call=\"ReadFile\",kind=\"out\"");
    assert_true(sent > least_sent && sent < least_sent * 1.001);

    assert_fails(fetch(self, MODEL, 0, (fa_digest){0}), FA_DIGEST_MISMATCH, "does not have the digest");
    assert_fails(fetch(self, OPTIMIZER, 9, (fa_digest){0}), FA_NOT_FOUND,
                 "no optimiser's state of version 9");
    assert_fails(fetch(self, 99, 0, (fa_digest){0}), FA_INVALID, "no file of kind 99");
}

static void files_are_found_on_either_side_of_publication(void **state)
{
    replica *self = *state;
    const fa_state *own = &self->slot->state;
    fa_state offer = fa_offer_state(own);
    fa_digest digest;
    assert_true(fa_file_digest(fa_model_path(own, 0).text, &digest, &err));
    write_file(fa_model_path(&offer, 0), 100, 1);
    assert_true(fetch(self, MODEL, 0, digest));
    assert_true(fetch(self, LEDGER, 0, write_file(fa_ledger_path(&offer, 0), 100, 2)));
    assert_true(fetch(self, LEDGER, 0, write_file(fa_ledger_path(own, 0), 100, 3)));

    assert_true(fetch(self, MODEL, 1, write_file(fa_model_path(own, 1), 100, 4)));
    assert_true(fetch(self, MODEL, 1, write_file(fa_model_path(&offer, 1), 100, 5)));
    assert_fails(fetch(self, LEDGER, 1, write_file(fa_ledger_path(own, 1), 100, 6)), FA_NOT_FOUND,
                 "no ledger of version 1");
    assert_true(fetch(self, LEDGER, 1, write_file(fa_ledger_path(&offer, 1), 100, 7)));
}

/* ---- A peer that answers wrongly */

/* It sends an empty sum, by the letters of a script: Header, Totals, a byte Less or More, Digest, a Wrong
 * one, and then the End or a Cancellation. */
typedef struct {
    const char *script;
    fa_code code;
    const char *reason;
    fa_digest signature;
} misdeed;

static void ignore_close(void *context, const fa_error *outcome)
{
    (void)context, (void)outcome;
}

static void *play(void *context, fa_call *call, fa_error *unused)
{
    (void)unused;
    misdeed *self = context;
    static const char totals[sizeof(fa_tensor_sum) + 1];
    size_t size = sizeof(fa_tensor_sum);
    Fedagg__Cluster__SumHeader header = FEDAGG__CLUSTER__SUM_HEADER__INIT;
    header.model = (ProtobufCBinaryData){sizeof self->signature, self->signature.bytes};
    for (const char *step = self->script; *step; step++) {
        Fedagg__Cluster__SumResponse response = FEDAGG__CLUSTER__SUM_RESPONSE__INIT;
        fa_digest digest = fa_digest_of(totals, size - (*step == 'W'));
        if (*step == 'H') {
            response.part_case = FEDAGG__CLUSTER__SUM_RESPONSE__PART_HEADER;
            response.header = &header;
            fa_call_send(call, &response.base);
        } else if (strchr("DW", *step)) {
            response.part_case = FEDAGG__CLUSTER__SUM_RESPONSE__PART_DIGEST;
            response.digest = (ProtobufCBinaryData){sizeof digest, digest.bytes};
            fa_call_send(call, &response.base);
        } else if (strchr("TLM", *step)) {
            size = size + (*step == 'M') - (*step == 'L');
            fa_call_send_bulk(call, totals, size);
        } else if (*step == 'E') {
            fa_call_finish(call, NULL);
        } else {
            fa_call_cancel(call);
        }
    }
    return self;
}

static void a_wrong_answer_is_never_taken_for_a_sum(void **state)
{
    (void)state;
    misdeed misdeeds[] = {
        {"HTDE", FA_OK},
        {"HTWE", FA_DIGEST_MISMATCH, "the sender's digest"},
        {"HLDE", FA_SIZE_MISMATCH, "cut short"},
        {"HMDE", FA_SIZE_MISMATCH, "longer than"},
        {"HTE", FA_MALFORMED, "missing"},
        {"THDE", FA_MALFORMED, "out of place"},
        {"HHTDE", FA_MALFORMED, "out of place"},
        {"HTDDE", FA_MALFORMED, "out of place"},
        {"HTC", FA_UNAVAILABLE, "cancelled the call"},
        {"HT", FA_UNAVAILABLE, "nothing came for 1 s"},
    };
    static const fa_call_handler handler = {.on_message = ignore_message, .on_close = ignore_close};
    const fa_route route = {&fa_method_read_sum, &handler, play};
    site sums = open_site(FA_F64, false, 1);
    for (misdeed *each = misdeeds; each < misdeeds + FA_COUNT(misdeeds); each++) {
        each->signature = fa_merge_signature(sums.schema);
        fa_peer peer = {0};
        fa_rpc_server *server =
            serve((fa_rpc_server_options){.routes = &route, .route_count = 1, .service = each}, &peer);
        peer.patience = strpbrk(each->script, "EC") ? peer.patience : FA_SECOND;
        if (each->code == FA_OK) {
            assert_true(fa_peer_merge_sum(&peer, &(fa_sum_label){0}, &sums.left, &err));
        } else {
            assert_fails(fa_peer_merge_sum(&peer, &(fa_sum_label){0}, &sums.left, &err), each->code,
                         each->reason);
        }
        fa_rpc_server_free(server);
    }
    close_site(&sums);
}

#define PLAIN(test)                                                                                          \
    {                                                                                                        \
#test, test, start, stop, NULL                                                                       \
    }
#define OVER_TLS(test)                                                                                       \
    {                                                                                                        \
#test "_over_tls", test, start, stop, "TLS"                                                          \
    }

int main(void)
{
    signal(SIGPIPE, SIG_IGN);
    fa_log_set_level(FA_LOG_ERROR);
    alarm(300); /* a call that hangs is a failure */
    const struct CMUnitTest tests[] = {
        PLAIN(only_the_secret_opens_the_service),
        OVER_TLS(only_the_secret_opens_the_service),
        OVER_TLS(the_secret_opens_nothing_else),
        PLAIN(the_table_gives_out_its_run_by_id_or_name),
        PLAIN(a_server_that_is_not_ready_says_why),
        cmocka_unit_test(a_server_in_no_cluster_has_no_peer_service),
        OVER_TLS(only_the_pinned_certificate_is_trusted),
        PLAIN(merged_sums_are_those_folded_in_one_place),
        OVER_TLS(merged_sums_are_those_folded_in_one_place),
        PLAIN(a_sum_of_another_type_is_refused),
        PLAIN(a_call_waits_for_the_sum_that_it_asks_for),
        PLAIN(either_end_can_stop_the_wait),
        PLAIN(withdrawal_does_not_wait_for_a_stalled_caller),
        OVER_TLS(withdrawal_does_not_wait_for_a_stalled_caller),
        PLAIN(files_come_whole_or_not_at_all),
        OVER_TLS(files_come_whole_or_not_at_all),
        PLAIN(files_are_found_on_either_side_of_publication),
        cmocka_unit_test(a_wrong_answer_is_never_taken_for_a_sum),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
