/* The daemon's options. To add one, add a row here and a field to fa_config. */
#include "server/config/config.h"

#include <string.h>

#include "core/clock.h"
#include "server/config/remembered.h"
#include "server/config/units.h"
#include "server/round/claim.h"
#include "server/rules/optimizer.h"
#include "server/rules/rule.h"

#define FIELD(member) offsetof(fa_config, member)
#define YEAR (FA_SECOND * 3600 * 24 * 365)

static const fa_choice modes[] = {{"sync", FA_MODE_SYNC}, {"async", FA_MODE_ASYNC}};
static const fa_choice accumulators[] = {{"f64", FA_F64}, {"f32", FA_F32}};
static const fa_choice durabilities[] = {{"update", FA_DURABLE_UPDATE}, {"round", FA_DURABLE_ROUND}};
static const fa_choice backends[] = {{"auto", FA_BACKEND_AUTO},
                                     {"blas", FA_BACKEND_BLAS},
                                     {"simd", FA_BACKEND_SIMD},
                                     {"reference", FA_BACKEND_REFERENCE}};
static const fa_choice norms[] = {
    {"sampled", FA_NORMS_SAMPLED}, {"exact", FA_NORMS_EXACT}, {"off", FA_NORMS_OFF}};
static const fa_choice log_levels[] = {
    {"error", FA_LOG_ERROR}, {"warning", FA_LOG_WARNING}, {"info", FA_LOG_INFO}, {"debug", FA_LOG_DEBUG}};
static const fa_choice log_formats[] = {{"text", FA_LOG_TEXT}, {"json", FA_LOG_JSON}};

static bool read_address_or_off(const char *text, void *field, fa_error *err)
{
    (void)err;
    *(const char **)field = strcmp(text, "off") == 0 ? NULL : text;
    return true;
}

static bool read_compaction(const char *text, void *field, fa_error *err)
{
    fa_compaction *compaction = field;
    *compaction = (fa_compaction){.is_off = strcmp(text, "off") == 0};
    return compaction->is_off || strcmp(text, "auto") == 0 ||
           (fa_parse_size(text, &compaction->growth, err) && compaction->growth > 0) ||
           fa_fail(err, FA_INVALID, "expected auto, off or a size such as 64MiB");
}

static bool read_relay_name(const char *text, void *field, fa_error *err)
{
    return fa_check_client_name(text, err) && fa_read_pattern(text, field, err);
}

// clang-format off
static const fa_option run_options[] = {
    {"config", FA_OPTION_TEXT, FIELD(file.path), "FILE", .command_only = true, .variable = true,
     .help = "A YAML file whose keys are these options' names. Its relative paths start from its own folder."},
    {"model", FA_OPTION_TEXT, FIELD(model), "FILE", .scope = FA_SCOPE_FIXED,
     .help = "The initial model: safetensors, .npz or a Hugging Face folder. Without it, a stored run continues, "
             "or else the first client to call init supplies the model."},
    {"state-dir", FA_OPTION_TEXT, FIELD(state_dir), "DIR",
     .help = "Where the run and its models are kept. If it holds a run, that run continues."},
    {"rounds", FA_OPTION_COUNT, FIELD(rounds), .scope = FA_SCOPE_ADJUSTABLE,
     .fallback = "0", .max = UINT64_C(1) << 31,
     .help = "The rounds in the whole run, or 0 for no end."},
    {"clients-per-round", FA_OPTION_COUNT, FIELD(clients_per_round), .scope = FA_SCOPE_ADJUSTABLE,
     .min = 1, .max = 1 << 24,
     .help = "A round closes when it has this many updates."},
    {"min-clients", FA_OPTION_COUNT, FIELD(min_clients), .scope = FA_SCOPE_ADJUSTABLE,
     .implied = "the same as --clients-per-round", .min = 1, .max = 1 << 24,
     .help = "The fewest updates with which a round closes once its timeout has passed."},
    {"round-timeout", FA_OPTION_DURATION, FIELD(round_timeout), .scope = FA_SCOPE_ADJUSTABLE,
     .fallback = "10m", .min = FA_MILLISECOND, .max = YEAR,
     .help = "How long a round waits for the rest, from its first accepted update."},
    {"keep-versions", FA_OPTION_COUNT, FIELD(keep_versions), .scope = FA_SCOPE_ADJUSTABLE,
     .fallback = "5", .max = UINT64_C(1) << 31,
     .help = "How many of the newest versions stay on disk, or 0 for all."},
    {"set", FA_OPTION_CUSTOM, FIELD(settings), "KEY=VALUE", .scope = FA_SCOPE_ADJUSTABLE,
     .read = fa_read_setting, .repeats = true,
     .help = "A value for the clients' task.config, such as lr=0.01."},
    {"reset", FA_OPTION_CUSTOM, FIELD(reset), "OPTION", .read = fa_read_reset, .repeats = true,
     .help = "Forget the value that an earlier start or an admin gave this option. set.KEY forgets one key of --set."},
    {"exit-when-done", FA_OPTION_SWITCH, FIELD(exit_when_done),
     .help = "Exit after the last round, rather than serve the final model until stopped."},
};

static const fa_option aggregation_options[] = {
    {"aggregator", FA_OPTION_TEXT, FIELD(aggregator), "RULE", .scope = FA_SCOPE_FIXED,
     .fallback = "fedavg", .names = &fa_rules,
     .help = "The rule that combines a round's updates."},
    {"clip-norm", FA_OPTION_NUMBER, FIELD(clip_norm), .scope = FA_SCOPE_FIXED,
     .fallback = "0", .read = fa_read_non_negative,
     .help = "Shrink each update's whole delta to this L2 norm, or 0 for no limit."},
    {"max-weight", FA_OPTION_NUMBER, FIELD(max_weight), .scope = FA_SCOPE_FIXED,
     .fallback = "0", .read = fa_read_non_negative,
     .help = "Count a greater weight as this much, or 0 for no limit."},
    {"trim-fraction", FA_OPTION_NUMBER, FIELD(trim_fraction), .scope = FA_SCOPE_ADJUSTABLE,
     .fallback = "0.2", .read = fa_read_fraction,
     .help = "The share of the values that trimmed-mean drops from each end."},
    {"byzantine", FA_OPTION_COUNT, FIELD(byzantine), .scope = FA_SCOPE_ADJUSTABLE,
     .fallback = "1", .max = 1 << 24,
     .help = "How many bad updates in a round krum, multi-krum and bulyan withstand."},
    {"krum-keep", FA_OPTION_COUNT, FIELD(krum_keep), .scope = FA_SCOPE_ADJUSTABLE,
     .implied = "all but --byzantine", .min = 1, .max = 1 << 24,
     .help = "How many updates multi-krum averages."},
    {"population", FA_OPTION_COUNT, FIELD(population), .scope = FA_SCOPE_ADJUSTABLE,
     .implied = "the length of --roster, or else --clients-per-round", .min = 1, .max = UINT64_C(1) << 32,
     .help = "How many clients there are in all, for scaffold's control variate."},
    {"reproducible", FA_OPTION_SWITCH, FIELD(reproducible), .scope = FA_SCOPE_FIXED,
     .help = "Publish the same bytes for the same updates, whatever their order and the machine."},
    {"accumulate", FA_OPTION_CHOICE, FIELD(accumulate), .scope = FA_SCOPE_FIXED,
     .fallback = "f64", .choices = FA_REGISTRY("type", accumulators),
     .help = "The type that floats are summed in. f32 halves the sums' memory, and is less accurate."},
    {"freeze", FA_OPTION_CUSTOM, FIELD(freeze), "PATTERN", .scope = FA_SCOPE_FIXED,
     .read = fa_read_pattern, .repeats = true,
     .help = "Tensors that never change, by name or by a shell pattern such as 'encoder.*'."},
    {"local", FA_OPTION_CUSTOM, FIELD(local), "PATTERN", .scope = FA_SCOPE_FIXED,
     .read = fa_read_pattern, .repeats = true,
     .help = "Tensors that each client keeps for itself, as in FedBN. They are never sent."},
    {"statistics", FA_OPTION_CUSTOM, FIELD(statistics), "PATTERN", .scope = FA_SCOPE_FIXED,
     .read = fa_read_pattern, .repeats = true, .implied = "the running means and variances of PyTorch and Keras",
     .help = "Running statistics, which are only averaged, and never optimised or compressed; or 'none'."},
    {"kernel-backend", FA_OPTION_CHOICE, FIELD(kernel_backend),
     .fallback = "auto", .choices = FA_REGISTRY("back end", backends),
     .help = "The kernels to prefer, wherever that back end has one."},
};

static const fa_option optimizer_options[] = {
    {"optimizer", FA_OPTION_TEXT, FIELD(optimizer.name), "NAME", .scope = FA_SCOPE_FIXED,
     .fallback = "none", .names = &fa_optimizers,
     .help = "The server's step from the combined update to the next version."},
    {"server-lr", FA_OPTION_NUMBER, FIELD(optimizer.rate), .scope = FA_SCOPE_ADJUSTABLE,
     .fallback = "auto", .read = fa_read_positive_or_auto,
     .help = "The optimiser's learning rate. Each has a default of its own."},
    {"beta1", FA_OPTION_NUMBER, FIELD(optimizer.beta1), .scope = FA_SCOPE_ADJUSTABLE,
     .fallback = "auto", .read = fa_read_fraction_or_auto,
     .help = "The decay of the momentum. Each optimiser has a default of its own."},
    {"beta2", FA_OPTION_NUMBER, FIELD(optimizer.beta2), .scope = FA_SCOPE_ADJUSTABLE,
     .fallback = "0.99", .read = fa_read_fraction,
     .help = "The decay of the second moment, for adam and yogi."},
    {"tau", FA_OPTION_NUMBER, FIELD(optimizer.tau), .scope = FA_SCOPE_ADJUSTABLE,
     .fallback = "0.001", .read = fa_read_non_negative,
     .help = "What adam, yogi and adagrad add to the root of the second moment."},
    {"bias-correction", FA_OPTION_SWITCH, FIELD(optimizer.bias_correction), .scope = FA_SCOPE_ADJUSTABLE,
     .help = "Scale adam's rate by the round, as Flower's FedAdam does."},
};

static const fa_option participation_options[] = {
    {"mode", FA_OPTION_CHOICE, FIELD(mode), .scope = FA_SCOPE_FIXED,
     .fallback = "sync", .choices = FA_REGISTRY("mode", modes),
     .help = "Under async, an update that trained on an older version counts in the open round."},
    {"max-staleness", FA_OPTION_COUNT, FIELD(max_staleness), .scope = FA_SCOPE_ADJUSTABLE,
     .fallback = "10", .max = FA_MAX_STALENESS,
     .help = "Under async, refuse an update that is more than this many versions behind."},
    {"staleness-exponent", FA_OPTION_NUMBER, FIELD(staleness_exponent), .scope = FA_SCOPE_FIXED,
     .fallback = "0.5", .read = fa_read_non_negative,
     .help = "Under async, a delta that is s versions behind is divided by (1 + s) to this power."},
    {"cohort", FA_OPTION_SWITCH, FIELD(cohort.on), .scope = FA_SCOPE_ADJUSTABLE,
     .help = "Select the clients of each round, and tell the others when to come back."},
    {"roster", FA_OPTION_TEXT, FIELD(cohort.roster), "FILE", .scope = FA_SCOPE_ADJUSTABLE,
     .help = "Draw each cohort from these names, one to a line, rather than from those who ask first. "
             "It implies --cohort."},
    {"seed", FA_OPTION_COUNT, FIELD(cohort.seed), .scope = FA_SCOPE_ADJUSTABLE, .fallback = "0",
     .help = "With the round, this decides the draw from the roster."},
    {"over-select", FA_OPTION_NUMBER, FIELD(cohort.over_selection), .scope = FA_SCOPE_ADJUSTABLE,
     .fallback = "1.3", .read = fa_read_non_negative,
     .help = "A cohort has this many times --clients-per-round places."},
    {"abandon-after", FA_OPTION_DURATION, FIELD(cohort.abandon_after), .scope = FA_SCOPE_ADJUSTABLE,
     .fallback = "10m", .min = FA_MILLISECOND, .max = YEAR,
     .help = "A place in the cohort that has brought no update for this long goes to another client."},
    {"hold", FA_OPTION_SWITCH, FIELD(hold), .scope = FA_SCOPE_ADJUSTABLE,
     .help = "Open each round only when an admin client releases it."},
};

static const fa_option privacy_options[] = {
    {"dp-noise", FA_OPTION_NUMBER, FIELD(privacy.noise), .scope = FA_SCOPE_FIXED,
     .fallback = "0", .read = fa_read_non_negative,
     .help = "The noise multiplier: the sum gets Gaussian noise of this many times --clip-norm. 0 is no privacy."},
    {"dp-epsilon", FA_OPTION_NUMBER, FIELD(privacy.epsilon), .scope = FA_SCOPE_ADJUSTABLE,
     .fallback = "0", .read = fa_read_non_negative,
     .help = "The privacy budget. The run ends when another round would exceed it."},
    {"dp-delta", FA_OPTION_NUMBER, FIELD(privacy.delta), .scope = FA_SCOPE_FIXED,
     .fallback = "1e-5", .read = fa_read_fraction,
     .help = "The delta at which epsilon is stated."},
};

static const fa_option evaluation_options[] = {
    {"evaluate-every", FA_OPTION_COUNT, FIELD(evaluate_every), .scope = FA_SCOPE_ADJUSTABLE,
     .fallback = "1", .min = 1, .max = UINT64_C(1) << 31,
     .help = "Clients that evaluate get every Nth version, and the first and the last."},
    {"evaluate-timeout", FA_OPTION_DURATION, FIELD(evaluate_timeout), .scope = FA_SCOPE_ADJUSTABLE,
     .fallback = "10m", .min = FA_MILLISECOND, .max = YEAR,
     .help = "How long an evaluation waits for its clients."},
    {"keep-best", FA_OPTION_CUSTOM, FIELD(keep_best), "METRIC:max|min", .scope = FA_SCOPE_ADJUSTABLE,
     .read = fa_read_goal,
     .help = "Keep the version that evaluates best, as models/best.safetensors."},
    {"stop-after-stalled", FA_OPTION_COUNT, FIELD(stop_after_stalled), .scope = FA_SCOPE_ADJUSTABLE,
     .fallback = "0", .max = UINT64_C(1) << 31,
     .help = "End the run once this many evaluations in a row have not improved that metric, or 0 for never."},
    {"min-improvement", FA_OPTION_NUMBER, FIELD(min_improvement), .scope = FA_SCOPE_ADJUSTABLE,
     .fallback = "0", .read = fa_read_non_negative,
     .help = "An improvement of no more than this counts as stalling."},
};

static const fa_option network_options[] = {
    {"listen", FA_OPTION_TEXT, FIELD(listen), "HOST:PORT", .fallback = "127.0.0.1:7070",
     .help = "The address for gRPC. Port 0 takes any free port."},
    {"http", FA_OPTION_CUSTOM, FIELD(http), "HOST:PORT|off", .fallback = "127.0.0.1:7071",
     .read = read_address_or_off,
     .help = "The address for health checks, metrics and status over HTTP."},
    {"max-connections", FA_OPTION_COUNT, FIELD(max_connections), .fallback = "16384", .min = 1, .max = 1 << 24,
     .help = "The most gRPC connections at one time."},
    {"idle-timeout", FA_OPTION_DURATION, FIELD(idle_timeout),
     .fallback = "60s", .min = 100 * FA_MILLISECOND, .max = YEAR,
     .help = "Give up on a transfer that makes no progress for this long."},
};

static const fa_option security_options[] = {
    {"tls-cert", FA_OPTION_TEXT, FIELD(access.tls_cert), "FILE",
     .help = "The server's certificate and its chain, in PEM. With it, both ports speak TLS."},
    {"tls-key", FA_OPTION_TEXT, FIELD(access.tls_key), "FILE",
     .help = "That certificate's private key, in PEM."},
    {"client-ca", FA_OPTION_TEXT, FIELD(access.client_ca), "FILE",
     .help = "The authorities that vouch for clients' certificates. Without --identities, each certificate that "
             "they sign is a client, named by its common name."},
    {"identities", FA_OPTION_TEXT, FIELD(access.identities), "DIR",
     .help = "Who may call, as `fedagg enroll` and `fedagg revoke` keep it."},
    {"allow-relay", FA_OPTION_CUSTOM, FIELD(access.relays), "NAME", .read = read_relay_name, .repeats = true,
     .help = "With --client-ca and no --identities: the common name of a relay, which may send partial sums."},
    {"metrics-token-file", FA_OPTION_TEXT, FIELD(access.metrics_token_file), "FILE",
     .help = "A token of 32 to 64 characters, which opens /metrics and nothing else."},
    {"share-records", FA_OPTION_SWITCH, FIELD(access.share_records),
     .help = "Let every enrolled site see the other sites' names, weights and metrics, as admins do."},
    {"behind-ingress", FA_OPTION_SWITCH, FIELD(access.behind_ingress),
     .help = "Allow --identities without TLS beyond loopback, because an ingress in front ends TLS."},
    {"insecure", FA_OPTION_SWITCH, FIELD(insecure),
     .help = "Allow addresses beyond loopback without encryption or authentication."},
};

static const fa_option cluster_options[] = {
    {"cluster", FA_OPTION_TEXT, FIELD(cluster.endpoints), "HOST:PORT,...",
     .help = "Be one replica of a cluster that this etcd coordinates. A cluster needs at least two."},
    {"cluster-name", FA_OPTION_TEXT, FIELD(cluster.name), "NAME", .fallback = "default",
     .help = "Replicas with the same name serve one run. Their keys in etcd start with /fedagg/NAME/."},
    {"advertise", FA_OPTION_TEXT, FIELD(cluster.advertise), "HOST:PORT",
     .implied = "--listen, with this machine's name for a wildcard",
     .help = "Where the other replicas reach this one."},
    {"cluster-lease", FA_OPTION_DURATION, FIELD(cluster.lease), .fallback = "10s", .min = FA_SECOND, .max = 600 * FA_SECOND,
     .help = "A replica that etcd has not heard from for this long is away, and loses the lead."},
    {"away-limit", FA_OPTION_DURATION, FIELD(cluster.away_limit), .fallback = "2m", .max = YEAR,
     .help = "How long a round waits for a replica that is away. Then its clients are asked to send again."},
    {"etcd-ca", FA_OPTION_TEXT, FIELD(cluster.etcd_ca), "FILE",
     .help = "The authorities that vouch for etcd's certificate, in PEM. With it, etcd is reached over TLS."},
    {"etcd-cert", FA_OPTION_TEXT, FIELD(cluster.etcd_cert), "FILE",
     .help = "The certificate to show to etcd, in PEM."},
    {"etcd-key", FA_OPTION_TEXT, FIELD(cluster.etcd_key), "FILE",
     .help = "That certificate's private key, in PEM."},
    {"etcd-user", FA_OPTION_TEXT, FIELD(cluster.etcd_user), "NAME",
     .help = "The user to log in as, if etcd has password authentication."},
    {"etcd-password-file", FA_OPTION_TEXT, FIELD(cluster.etcd_password_file), "FILE",
     .help = "The file whose first line is that user's password."},
    {"etcd-compaction", FA_OPTION_CUSTOM, FIELD(cluster.compaction), "auto|off|SIZE", .fallback = "auto",
     .read = read_compaction,
     .help = "The leader compacts etcd's history whenever the database has grown by this much. With auto that is "
             "1MiB, or 256MiB if other programs have keys in that etcd."},
};

static const fa_option relay_options[] = {
    {"upstream", FA_OPTION_TEXT, FIELD(upstream.address), "HOST:PORT", .implied = "the one in any --upstream-credentials",
     .help = "Be a relay: take the run from the daemon at this address, and send it one sum for each round."},
    {"upstream-credentials", FA_OPTION_TEXT, FIELD(upstream.credentials), "FILE",
     .help = "The file that the parent's `fedagg enroll` made for this relay."},
    {"upstream-name", FA_OPTION_TEXT, FIELD(upstream.name), "NAME",
     .help = "What the relay is called at its parent, if it has no credentials."},
    {"upstream-ca", FA_OPTION_TEXT, FIELD(upstream.ca), "FILE",
     .help = "More authorities that vouch for the parent's certificate, in PEM. With it, the parent is reached over TLS."},
};

static const fa_option resource_options[] = {
    {"durability", FA_OPTION_CHOICE, FIELD(durability),
     .fallback = "update", .choices = FA_REGISTRY("level", durabilities),
     .help = "What a crash cannot lose: each update that got a receipt, or only each finished round."},
    {"memory-budget", FA_OPTION_SIZE, FIELD(memory_budget), .min = FA_LEAST_BUDGET, .max = FA_MAX_BYTES,
     .implied = "512MiB, or a quarter of the cgroup's or ulimit's memory limit if that is less",
     .help = "Memory for updates that are arriving or waiting to be folded. The rest go to disk."},
    {"disk-budget", FA_OPTION_SIZE, FIELD(disk_budget), .min = FA_LEAST_BUDGET, .max = FA_MAX_BYTES,
     .implied = "half of the space that is free at start, or what a robust round needs",
     .help = "Space for updates in the state directory."},
    {"threads", FA_OPTION_COUNT, FIELD(threads), .min = 1, .max = 256,
     .implied = "the CPUs available, up to 8",
     .help = "Worker threads."},
};

static const fa_option report_options[] = {
    {"log-level", FA_OPTION_CHOICE, FIELD(log_level),
     .fallback = "info", .choices = FA_REGISTRY("level", log_levels),
     .help = "The least serious events to log on standard error."},
    {"log-format", FA_OPTION_CHOICE, FIELD(log_format),
     .fallback = "text", .choices = FA_REGISTRY("format", log_formats),
     .help = "Lines of text, or one JSON object on each line."},
    {"trace", FA_OPTION_TEXT, FIELD(meter.trace_path), "FILE",
     .help = "Write each request's spans to this file, which Perfetto opens."},
    {"cost-log", FA_OPTION_TEXT, FIELD(meter.log_path), "FILE",
     .help = "Add a line of JSON to this file for each request, with its times and bytes."},
    {"cost-log-limit", FA_OPTION_SIZE, FIELD(meter.log_limit), .fallback = "256MiB", .min = FA_MIB, .max = FA_MAX_BYTES,
     .help = "At this size the cost log becomes FILE.1, in place of the last such, and a new one starts."},
    {"norms", FA_OPTION_CHOICE, FIELD(norms), .fallback = "sampled", .choices = FA_REGISTRY("method", norms),
     .help = "How each update's norm is measured to find outliers. A sample of each large tensor costs almost nothing, "
             "and exact reads every update once more. Under --clip-norm they are always exact."},
    {"cost-accessors", FA_OPTION_TEXT, FIELD(meter.accessors), "NAME,...", .fallback = FA_DEFAULT_ACCESSORS,
     .help = "Where bytes are charged: request, process or none."},
    {"cost-measurements", FA_OPTION_TEXT, FIELD(meter.measurements), "NAME,...", .fallback = FA_DEFAULT_MEASUREMENTS,
     .help = "What is measured of each phase of a request: wall, cpu or queue."},
};

static const fa_option check_options[] = {
    {"check", FA_OPTION_SWITCH, FIELD(check), .command_only = true,
     .help = "Check the options, the files that they name and any stored run, and exit. Nothing is started or "
             "written, so a daemon may be running."},
};

static const fa_option plan_options[] = {
    {"json", FA_OPTION_SWITCH, offsetof(fa_plan_config, json), .command_only = true,
     .help = "Print the plan as JSON."},
};

#define DAEMON_GROUPS                                                \
    {"The run", FA_REGISTRY("option", run_options)},                 \
    {"Aggregation", FA_REGISTRY("option", aggregation_options)},     \
    {"The optimiser", FA_REGISTRY("option", optimizer_options)},     \
    {"Who takes part", FA_REGISTRY("option", participation_options)}, \
    {"Differential privacy", FA_REGISTRY("option", privacy_options)}, \
    {"Evaluation", FA_REGISTRY("option", evaluation_options)},       \
    {"Network", FA_REGISTRY("option", network_options)},             \
    {"Security", FA_REGISTRY("option", security_options)},           \
    {"Cluster", FA_REGISTRY("option", cluster_options)},             \
    {"Relay", FA_REGISTRY("option", relay_options)},                 \
    {"Storage and resources", FA_REGISTRY("option", resource_options)}, \
    {"Reporting", FA_REGISTRY("option", report_options)}
// clang-format on

_Static_assert(offsetof(fa_plan_config, config) == 0, "the daemon's tables fill both kinds of settings");

const fa_syntax fa_serve_syntax = {
    .command = "serve",
    .usage = "--state-dir DIR --clients-per-round N [options]",
    .about =
        "Run the daemon. Each round averages the clients' updates, and publishes the next version of the "
        "model in DIR/models. A start on the same directory continues the run, and remembers the run's "
        "options. SIGTERM or Ctrl-C "
        "stops it cleanly.\n\n"
        "Each option is also a variable, such as FEDAGG_STATE_DIR, and a key in the file that --config "
        "names. "
        "Flags beat variables, which beat the file. A SIZE is written like 512M or 2GiB, and a DURATION like "
        "250ms, 90s or 1h30m.",
    .examples = "  # 20 rounds of 10 clients\n"
                "  fedagg serve --model init.safetensors --state-dir run1 \\\n"
                "      --rounds 20 --clients-per-round 10\n\n"
                "  # For sites on other machines, with the folder that `fedagg init fed` made,\n"
                "  # going on with 8 of the 10 after five minutes\n"
                "  fedagg serve --config fed/fedagg.yaml --model init.safetensors \\\n"
                "      --clients-per-round 10 --min-clients 8 --round-timeout 5m\n",
    .groups = {DAEMON_GROUPS, {"Checking", FA_REGISTRY("option", check_options)}},
    .required = {"state-dir", "clients-per-round"},
    .finish = fa_config_finish_serve,
    .configurable = true,
    .file_field = FIELD(file),
};

const fa_syntax fa_plan_syntax = {
    .command = "plan",
    .usage = "--model FILE [serve's options] [--json]",
    .about = "Show what `fedagg serve` would do with these options: each tensor's kernel, and the memory and "
             "disk that it would need. Nothing is started or written.",
    .examples = "  fedagg plan --model init.safetensors --clients-per-round 100\n"
                "  fedagg plan --model init.safetensors --accumulate f32 --json\n",
    .groups = {DAEMON_GROUPS, {"Output", FA_REGISTRY("option", plan_options)}},
    .required = {"model"},
    .finish = fa_config_finish_plan,
    .configurable = true,
    .file_field = FIELD(file),
};
