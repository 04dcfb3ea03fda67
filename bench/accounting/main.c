/* The cost of cost accounting, which is too small to see in the difference between two daemons on a noisy
 * machine. This makes the calls that the daemon makes for an accepted push, and nothing else. */
#include "core/clock.h"
#include "kernels/op.h"
#include "server/aggregate/fold/engine.h"
#include "server/base/cost/meter.h"
#include "server/base/options/options.h"

#define FIELD(member) offsetof(settings, member)

enum {
    RECEIPT_BYTES = 1024
};

typedef struct {
    uint64_t pushes, pieces, batch;
} settings;

/* clang-format off */
static const fa_option options[] = {
    {"pushes", FA_OPTION_COUNT, FIELD(pushes), .fallback = "100000", .min = 1, .help = "Pushes to account for."},
    {"pieces", FA_OPTION_COUNT, FIELD(pieces), .fallback = "1", .min = 1,
     .help = "Pieces in which each payload arrives."},
    {"batch", FA_OPTION_COUNT, FIELD(batch), .fallback = "8", .min = 1, .max = FA_MAX_BATCH,
     .help = "Pushes that share a fold."},
};
/* clang-format on */

static const fa_syntax syntax = {
    .command = "fedagg-bench-accounting",
    .standalone = true,
    .usage = "[options]",
    .about =
        "Make the accounting calls of many pushes, with the default accessors and measurements, and print\n"
        "the CPU microseconds for each.",
    .groups = {{"Options", FA_REGISTRY("option", options)}},
};

static uint64_t thread_cpu(void)
{
    return fa_clock_read(CLOCK_THREAD_CPUTIME_ID);
}

static void take_turn(fa_request *request, fa_bytes_kind kind, uint64_t bytes)
{
    fa_turn_begin(request, 0);
    fa_charge_bytes(kind, bytes);
    fa_turn_end();
}

/* The transport sizes a message, and then packs it. */
static void pack_receipt(const fa_request *request)
{
    fa_cost_report report;
    fa_request_report(request, &report);
    uint8_t packed[RECEIPT_BYTES];
    if (protobuf_c_message_get_packed_size(&report.message.base) <= sizeof packed) {
        protobuf_c_message_pack(&report.message.base, packed);
    }
}

/* As server/api/grpc/push.c does, with a turn for each callback. */
static fa_request *push(fa_meter *meter, uint64_t pieces)
{
    fa_request *request = fa_request_begin(meter, "Push");
    fa_span_id phase = fa_span_next(request, 0, "Admit");
    take_turn(request, FA_BYTES_IN, 64); /* the header */
    phase = fa_span_next(request, phase, "Queue");
    phase = fa_span_next(request, phase, "Receive");
    take_turn(request, FA_BYTES_OUT, 16); /* the admission */
    for (uint64_t i = 0; i < pieces; i++) {
        take_turn(request, FA_BYTES_IN, 4096);
    }
    take_turn(request, FA_BYTES_IN, 24); /* the digest */
    take_turn(request, FA_BYTES_IN, 0);  /* the end of the stream */
    phase = fa_span_next(request, phase, "Check");
    fa_span_next(request, phase, "Commit");
    take_turn(request, FA_BYTES_DISK_WRITTEN, 0);
    pack_receipt(request);
    take_turn(request, FA_BYTES_OUT, 256);
    fa_request_end(request, "ok");
    return request;
}

static void push_and_fold(fa_meter *meter, const settings *chosen)
{
    fa_share shares[FA_MAX_BATCH];
    for (size_t i = 0; i < chosen->batch; i++) {
        shares[i] = (fa_share){push(meter, chosen->pieces), 1024};
    }
    fa_shared_work work = {.meter = meter,
                           .call = "Push",
                           .phase = "Fold",
                           .op = FA_OP_FEDAVG,
                           .started = fa_now(),
                           .cpu = thread_cpu()};
    work.wall = fa_now() - work.started;
    work.cpu = thread_cpu() - work.cpu;
    fa_charge_shared(&work, shares, chosen->batch);
    for (size_t i = 0; i < chosen->batch; i++) {
        fa_request_free(shares[i].request);
    }
}

static bool run(const settings *chosen, fa_error *err)
{
    fa_meter *meter = fa_meter_create(&(fa_meter_options){0}, err);
    if (!meter) {
        return false;
    }
    uint64_t done = 0;
    uint64_t start = thread_cpu();
    for (; done < chosen->pushes; done += chosen->batch) {
        push_and_fold(meter, chosen);
    }
    printf("%.4f\n", 1e6 * fa_seconds(thread_cpu() - start) / (double)done);
    fa_meter_free(meter);
    return true;
}

int main(int argc, char **argv)
{
    if (fa_options_want_help(argc, argv)) {
        fa_options_print_help(&syntax, stdout);
        return 0;
    }
    settings chosen = {0};
    fa_error err;
    int status = 2;
    if (fa_options_parse(&syntax, argc, argv, &chosen, &err)) {
        status = run(&chosen, &err) ? 0 : 1;
    }
    if (status != 0) {
        fprintf(stderr, "fedagg-bench-accounting: %s\n", err.message);
    }
    return status;
}
