/* The daemon's options. To add one, add a row here, and a field to the options of the layer that needs it. */
#include "server/daemon/config/config.h"

#include <string.h>

#include "core/clock.h"
#include "server/aggregate/optimizer/methods.h"
#include "server/aggregate/rules/rule.h"
#include "server/base/options/units.h"
#include "server/model/update_meta.h"
#include "server/run/options/remembered.h"

#define FIELD(member) offsetof(fa_config, member)
#define QUOTE(text) #text
#define SPELL(number) QUOTE(number)
#define YEAR (FA_SECOND * 3600 * 24 * 365)

static const fa_choice modes[] = {{"sync", FA_MODE_SYNC}, {"async", FA_MODE_ASYNC}};
static const fa_choice accumulators[] = {{"f64", FA_F64}, {"f32", FA_F32}};
static const fa_choice compressions[] = {{"none", FA_DOWNLOADS_WHOLE}, {"int8", FA_DOWNLOADS_INT8}};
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

static bool read_reset(const char *text, void *field, fa_error *err)
{
    text += strspn(text, "-");
    size_t prefix = strlen(FA_SETTING_PREFIX);
    if (strncmp(text, FA_SETTING_PREFIX, prefix) == 0 && text[prefix]) {
        return fa_read_pattern(text, field, err);
    }
    fa_option_cursor at;
    if (!fa_options_find(&fa_serve_syntax, text, &at)) {
        return fa_fail(err, FA_INVALID, "there is no option '%.80s'; the nearest is '%s'", text,
                       fa_options_nearest_key(&fa_serve_syntax, text));
    }
    return fa_is_remembered(at.option)
               ? fa_read_pattern(text, field, err)
               : fa_fail(err, FA_INVALID, "--%s is never remembered, so it is enough to leave it out", text);
}

static bool read_relay_name(const char *text, void *field, fa_error *err)
{
    return fa_check_client_name(text, err) && fa_read_pattern(text, field, err);
}

// clang-format off
static const fa_option run_options[] = {
    {"config", FA_OPTION_TEXT, FIELD(file.path), "FILE", .command_only = true, .variable = true,
     .help = "Read options from this YAML file, whose keys are the option names. Relative paths in the file "
             "start from the file's folder."},
    {"model", FA_OPTION_TEXT, FIELD(run.model), "FILE", .scope = FA_SCOPE_FIXED,
     .help = "The initial model: safetensors, .npz or a Hugging Face folder. If it is not given, the daemon "
             "continues the stored run, or waits for a client to supply the model with init."},
    {"state-dir", FA_OPTION_TEXT, FIELD(run.state_dir), "DIR",
     .help = "The directory that stores the run and its models. If it already holds a run, the daemon "
             "continues that run."},
    {"rounds", FA_OPTION_COUNT, FIELD(run.rounds), .scope = FA_SCOPE_ADJUSTABLE,
     .fallback = "0", .max = UINT64_C(1) << 31,
     .help = "The total number of rounds, or 0 for no limit."},
    {"clients-per-round", FA_OPTION_COUNT, FIELD(run.aggregate.clients_per_round), .scope = FA_SCOPE_ADJUSTABLE,
     .min = 1, .max = 1 << 24,
     .help = "A round closes when it has this many updates."},
    {"min-clients", FA_OPTION_COUNT, FIELD(run.aggregate.min_clients), .scope = FA_SCOPE_ADJUSTABLE,
     .implied = "the same as --clients-per-round", .min = 1, .max = 1 << 24,
     .help = "After --round-timeout has passed, a round closes if it has at least this many updates."},
    {"round-timeout", FA_OPTION_DURATION, FIELD(run.round_timeout), .scope = FA_SCOPE_ADJUSTABLE,
     .fallback = "10m", .min = FA_MILLISECOND, .max = YEAR,
     .help = "How long a round waits for more updates, counted from its first accepted update."},
    {"keep-versions", FA_OPTION_COUNT, FIELD(run.keep_versions), .scope = FA_SCOPE_ADJUSTABLE,
     .fallback = "5", .max = UINT64_C(1) << 31,
     .help = "How many of the newest model versions to keep on disk, or 0 to keep all."},
    {"set", FA_OPTION_CUSTOM, FIELD(run.settings), "KEY=VALUE", .scope = FA_SCOPE_ADJUSTABLE,
     .read = fa_read_setting, .repeats = true,
     .help = "A value that clients receive in task.config, such as lr=0.01."},
    {"reset", FA_OPTION_CUSTOM, FIELD(run.reset), "OPTION", .read = read_reset, .repeats = true,
     .help = "Forget the value that an earlier start or an admin gave to OPTION. Use set.KEY to forget one "
             "key of --set."},
    {"exit-when-done", FA_OPTION_SWITCH, FIELD(run.exit_when_done),
     .help = "Exit after the last round, instead of continuing to serve the final model."},
};

static const fa_option aggregation_options[] = {
    {"aggregator", FA_OPTION_TEXT, FIELD(run.aggregate.aggregator), "RULE", .scope = FA_SCOPE_FIXED,
     .fallback = "fedavg", .names = &fa_rules,
     .help = "The rule that combines a round's updates."},
    {"clip-norm", FA_OPTION_NUMBER, FIELD(run.aggregate.clip_norm), .scope = FA_SCOPE_FIXED,
     .fallback = "0", .read = fa_read_non_negative,
     .help = "Clip each update's delta to this L2 norm, taken over all its tensors. 0 turns clipping off."},
    {"max-weight", FA_OPTION_NUMBER, FIELD(run.aggregate.max_weight), .scope = FA_SCOPE_FIXED,
     .fallback = "0", .read = fa_read_non_negative,
     .help = "Cap each update's weight at this value, or 0 for no limit."},
    {"trim-fraction", FA_OPTION_NUMBER, FIELD(run.aggregate.trim_fraction), .scope = FA_SCOPE_ADJUSTABLE,
     .fallback = "0.2", .read = fa_read_fraction,
     .help = "The fraction of the highest values, and of the lowest, that trimmed-mean drops."},
    {"byzantine", FA_OPTION_COUNT, FIELD(run.aggregate.byzantine), .scope = FA_SCOPE_ADJUSTABLE,
     .fallback = "1", .max = 1 << 24,
     .help = "How many bad updates per round krum, multi-krum and bulyan must tolerate."},
    {"krum-keep", FA_OPTION_COUNT, FIELD(run.aggregate.krum_keep), .scope = FA_SCOPE_ADJUSTABLE,
     .implied = "the number of updates minus --byzantine", .min = 1, .max = 1 << 24,
     .help = "How many updates multi-krum averages."},
    {"population", FA_OPTION_COUNT, FIELD(run.aggregate.population), .scope = FA_SCOPE_ADJUSTABLE,
     .implied = "the length of --roster, or else --clients-per-round", .min = 1, .max = UINT64_C(1) << 32,
     .help = "The total number of clients, which scaffold needs for its control variate."},
    {"reproducible", FA_OPTION_SWITCH, FIELD(run.aggregate.reproducible), .scope = FA_SCOPE_FIXED,
     .help = "Make each version bit-identical for the same updates, in any order of arrival and on any "
             "machine."},
    {"accumulate", FA_OPTION_CHOICE, FIELD(run.aggregate.accumulate), .scope = FA_SCOPE_FIXED,
     .fallback = "f64", .choices = FA_REGISTRY("type", accumulators),
     .help = "The type in which floats are summed. f32 needs half the memory for the sums, but is less "
             "accurate."},
    {"download-compression", FA_OPTION_CHOICE, FIELD(run.aggregate.download_compression), .scope = FA_SCOPE_FIXED,
     .fallback = "none", .choices = FA_REGISTRY("compression", compressions),
     .help = "With int8, a client that holds the previous version downloads about one byte for each value. "
             "The rounding error is carried into the next round."},
    {"freeze", FA_OPTION_CUSTOM, FIELD(run.aggregate.freeze), "PATTERN", .scope = FA_SCOPE_FIXED,
     .read = fa_read_pattern, .repeats = true,
     .help = "Tensors that never change, by name or by a shell pattern such as 'encoder.*'."},
    {"local", FA_OPTION_CUSTOM, FIELD(run.aggregate.local), "PATTERN", .scope = FA_SCOPE_FIXED,
     .read = fa_read_pattern, .repeats = true,
     .help = "Tensors that stay at each client and are never sent, as in FedBN."},
    {"statistics", FA_OPTION_CUSTOM, FIELD(run.aggregate.statistics), "PATTERN", .scope = FA_SCOPE_FIXED,
     .read = fa_read_pattern, .repeats = true, .implied = "the running means and variances of PyTorch and Keras",
     .help = "Tensors that are running statistics, or 'none'. They are averaged, but never optimised or "
             "compressed."},
    {"kernel-backend", FA_OPTION_CHOICE, FIELD(run.aggregate.kernel_backend),
     .fallback = "auto", .choices = FA_REGISTRY("back end", backends),
     .help = "The kernel back end to prefer. It is used for each operation that it implements."},
};

static const fa_option optimizer_options[] = {
    {"optimizer", FA_OPTION_TEXT, FIELD(run.aggregate.optimizer.name), "NAME", .scope = FA_SCOPE_FIXED,
     .fallback = "none", .names = &fa_optimizers,
     .help = "The server optimiser, which applies the combined update to the model."},
    {"server-lr", FA_OPTION_NUMBER, FIELD(run.aggregate.optimizer.rate), .scope = FA_SCOPE_ADJUSTABLE,
     .fallback = "auto", .read = fa_read_positive_or_auto,
     .help = "The server optimiser's learning rate. The default depends on the optimiser."},
    {"beta1", FA_OPTION_NUMBER, FIELD(run.aggregate.optimizer.beta1), .scope = FA_SCOPE_ADJUSTABLE,
     .fallback = "auto", .read = fa_read_fraction_or_auto,
     .help = "The decay rate of the momentum. The default depends on the optimiser."},
    {"beta2", FA_OPTION_NUMBER, FIELD(run.aggregate.optimizer.beta2), .scope = FA_SCOPE_ADJUSTABLE,
     .fallback = SPELL(FA_DEFAULT_BETA2), .read = fa_read_fraction,
     .help = "The decay rate of the second moment, for adam and yogi."},
    {"tau", FA_OPTION_NUMBER, FIELD(run.aggregate.optimizer.tau), .scope = FA_SCOPE_ADJUSTABLE,
     .fallback = SPELL(FA_DEFAULT_TAU), .read = fa_read_non_negative,
     .help = "The constant that adam, yogi and adagrad add to the square root of the second moment (often "
             "called epsilon)."},
    {"bias-correction", FA_OPTION_SWITCH, FIELD(run.aggregate.optimizer.bias_correction), .scope = FA_SCOPE_ADJUSTABLE,
     .help = "Apply bias correction to adam's learning rate, as Flower's FedAdam does."},
};

static const fa_option participation_options[] = {
    {"mode", FA_OPTION_CHOICE, FIELD(run.aggregate.mode), .scope = FA_SCOPE_FIXED,
     .fallback = "sync", .choices = FA_REGISTRY("mode", modes),
     .help = "With sync, an update must be trained on the newest version. With async, an update trained on "
             "an older version also counts in the open round."},
    {"max-staleness", FA_OPTION_COUNT, FIELD(run.aggregate.max_staleness), .scope = FA_SCOPE_ADJUSTABLE,
     .fallback = "10", .max = FA_MAX_STALENESS,
     .help = "In async mode, refuse an update that is more than this many versions behind."},
    {"staleness-exponent", FA_OPTION_NUMBER, FIELD(run.aggregate.staleness_exponent), .scope = FA_SCOPE_FIXED,
     .fallback = "0.5", .read = fa_read_non_negative,
     .help = "In async mode, a delta that is s versions behind is divided by (1 + s) to this power."},
    {"cohort", FA_OPTION_SWITCH, FIELD(run.cohort.on), .scope = FA_SCOPE_ADJUSTABLE,
     .help = "Select the clients of each round, and tell the others when to come back."},
    {"roster", FA_OPTION_TEXT, FIELD(run.cohort.roster), "FILE", .scope = FA_SCOPE_ADJUSTABLE,
     .help = "Draw each cohort from the names in this file, one per line, instead of taking the clients "
             "that ask first. Implies --cohort. In a cluster, every replica needs a copy."},
    {"seed", FA_OPTION_COUNT, FIELD(run.cohort.seed), .scope = FA_SCOPE_ADJUSTABLE, .fallback = "0",
     .help = "The random seed for drawing cohorts from --roster."},
    {"over-select", FA_OPTION_NUMBER, FIELD(run.cohort.over_selection), .scope = FA_SCOPE_ADJUSTABLE,
     .fallback = "1.3", .read = fa_read_non_negative,
     .help = "Select this many times --clients-per-round clients for each cohort, to allow for dropouts."},
    {"abandon-after", FA_OPTION_DURATION, FIELD(run.cohort.abandon_after), .scope = FA_SCOPE_ADJUSTABLE,
     .fallback = "10m", .min = FA_MILLISECOND, .max = YEAR,
     .help = "If a selected client sends no update for this long, give its place in the cohort to another "
             "client."},
    {"hold", FA_OPTION_SWITCH, FIELD(run.hold), .scope = FA_SCOPE_ADJUSTABLE,
     .help = "Open each round only when an admin client releases it."},
};

static const fa_option privacy_options[] = {
    {"dp-noise", FA_OPTION_NUMBER, FIELD(run.aggregate.privacy.noise), .scope = FA_SCOPE_FIXED,
     .fallback = "0", .read = fa_read_non_negative,
     .help = "The noise multiplier. The sum gets Gaussian noise with a standard deviation of this value "
             "times --clip-norm. 0 turns differential privacy off."},
    {"dp-epsilon", FA_OPTION_NUMBER, FIELD(run.aggregate.privacy.epsilon), .scope = FA_SCOPE_ADJUSTABLE,
     .fallback = "0", .read = fa_read_non_negative,
     .help = "The privacy budget. The run ends when another round would exceed it."},
    {"dp-delta", FA_OPTION_NUMBER, FIELD(run.aggregate.privacy.delta), .scope = FA_SCOPE_FIXED,
     .fallback = "1e-5", .read = fa_read_fraction,
     .help = "The delta of the (epsilon, delta) privacy guarantee."},
};

static const fa_option secure_options[] = {
    {"secure-aggregation", FA_OPTION_SWITCH, FIELD(run.aggregate.secure.on), .scope = FA_SCOPE_FIXED,
     .help = "Take only masked updates, so that the daemon learns only the sum of each group of sites."},
    {"secure-range", FA_OPTION_NUMBER, FIELD(run.aggregate.secure.range), .scope = FA_SCOPE_ADJUSTABLE,
     .fallback = "8", .read = fa_read_non_negative,
     .help = "The largest change in a value that a site can send. It is multiplied by the tensor's largest "
             "magnitude, if that is above 1. A smaller range gives a more precise mean."},
    {"secure-timeout", FA_OPTION_DURATION, FIELD(run.aggregate.secure.timeout), .scope = FA_SCOPE_ADJUSTABLE,
     .fallback = "2m", .min = FA_MILLISECOND, .max = YEAR,
     .help = "How long a group waits for a silent site in each phase, before it counts as a dropout."},
};

static const fa_option evaluation_options[] = {
    {"evaluate-every", FA_OPTION_COUNT, FIELD(run.evaluate_every), .scope = FA_SCOPE_ADJUSTABLE,
     .fallback = "1", .min = 1, .max = UINT64_C(1) << 31,
     .help = "Ask clients to evaluate every Nth version, as well as the first and the last."},
    {"evaluate-timeout", FA_OPTION_DURATION, FIELD(run.evaluate_timeout), .scope = FA_SCOPE_ADJUSTABLE,
     .fallback = "10m", .min = FA_MILLISECOND, .max = YEAR,
     .help = "How long an evaluation waits for the clients' reports."},
    {"keep-best", FA_OPTION_CUSTOM, FIELD(run.keep_best), "METRIC:max|min", .scope = FA_SCOPE_ADJUSTABLE,
     .read = fa_read_goal,
     .help = "Keep the version with the best value of this evaluation metric, as models/best.safetensors."},
    {"stop-after-stalled", FA_OPTION_COUNT, FIELD(run.stop_after_stalled), .scope = FA_SCOPE_ADJUSTABLE,
     .fallback = "0", .max = UINT64_C(1) << 31,
     .help = "Stop early after this many evaluations in a row without improvement in the --keep-best "
             "metric. 0 turns early stopping off."},
    {"min-improvement", FA_OPTION_NUMBER, FIELD(run.min_improvement), .scope = FA_SCOPE_ADJUSTABLE,
     .fallback = "0", .read = fa_read_non_negative,
     .help = "For early stopping, the metric must improve by more than this amount."},
};

static const fa_option network_options[] = {
    {"listen", FA_OPTION_TEXT, FIELD(listen), "HOST:PORT", .fallback = "127.0.0.1:7070",
     .help = "The address for gRPC. Port 0 takes any free port."},
    {"http", FA_OPTION_CUSTOM, FIELD(http), "HOST:PORT|off", .fallback = "127.0.0.1:7071",
     .read = read_address_or_off,
     .help = "The address for health checks, metrics and status over HTTP."},
    {"max-connections", FA_OPTION_COUNT, FIELD(max_connections), .min = 1, .max = 1 << 24,
     .implied = "16384, or as many as fit in a sixteenth of --memory-limit",
     .help = "The maximum number of open gRPC connections."},
    {"idle-timeout", FA_OPTION_DURATION, FIELD(idle_timeout),
     .fallback = "60s", .min = 100 * FA_MILLISECOND, .max = YEAR,
     .help = "Give up on a transfer that makes no progress for this long."},
};

static const fa_option security_options[] = {
    {"tls-cert", FA_OPTION_TEXT, FIELD(access.tls_cert), "FILE",
     .help = "The server's certificate chain, in PEM. Turns on TLS for both ports."},
    {"tls-key", FA_OPTION_TEXT, FIELD(access.tls_key), "FILE",
     .help = "The private key of --tls-cert, in PEM."},
    {"client-ca", FA_OPTION_TEXT, FIELD(access.client_ca), "FILE",
     .help = "The CA certificates used to verify clients. Without --identities, any certificate that they "
             "sign is accepted, and its common name is the client's name."},
    {"identities", FA_OPTION_TEXT, FIELD(access.identities), "DIR",
     .help = "The directory of enrolled identities, which `fedagg enroll` and `fedagg revoke` maintain. "
             "Only these identities may call the daemon."},
    {"allow-relay", FA_OPTION_CUSTOM, FIELD(access.relays), "NAME", .read = read_relay_name, .repeats = true,
     .help = "Accept partial sums from the relay whose certificate has this common name. For use with "
             "--client-ca and without --identities."},
    {"metrics-token-file", FA_OPTION_TEXT, FIELD(access.metrics_token_file), "FILE",
     .help = "A file with a token of 32 to 64 characters, which gives access to /metrics only."},
    {"share-records", FA_OPTION_SWITCH, FIELD(access.share_records),
     .help = "Let every enrolled site see the other sites' names, weights and metrics, as admins do."},
    {"behind-ingress", FA_OPTION_SWITCH, FIELD(access.behind_ingress),
     .help = "Allow --identities without TLS on a non-loopback address, because an ingress terminates TLS "
             "in front of the daemon."},
    {"insecure", FA_OPTION_SWITCH, FIELD(insecure),
     .help = "Allow listening on a non-loopback address without encryption or authentication."},
};

static const fa_option cluster_options[] = {
    {"cluster", FA_OPTION_TEXT, FIELD(cluster.endpoints), "HOST:PORT,...",
     .help = "Run as a replica of a cluster, coordinated by the etcd at these endpoints. A cluster needs at "
             "least two replicas."},
    {"cluster-name", FA_OPTION_TEXT, FIELD(cluster.name), "NAME", .fallback = "default",
     .help = "Replicas with the same name serve one run. Their keys in etcd start with /fedagg/NAME/."},
    {"advertise", FA_OPTION_TEXT, FIELD(cluster.advertise), "HOST:PORT",
     .implied = "--listen, with a wildcard host replaced by this machine's name",
     .help = "The address at which the other replicas reach this replica."},
    {"cluster-lease", FA_OPTION_DURATION, FIELD(cluster.lease), .fallback = "10s", .min = FA_SECOND, .max = 600 * FA_SECOND,
     .help = "A replica that does not contact etcd for this long is marked as away. If it is the leader, "
             "another replica takes over."},
    {"away-limit", FA_OPTION_DURATION, FIELD(cluster.away_limit), .fallback = "2m", .max = YEAR,
     .help = "How long a round waits for a replica that is away. After that, the replica's clients are "
             "asked to resend their updates."},
    {"etcd-ca", FA_OPTION_TEXT, FIELD(cluster.etcd_ca), "FILE",
     .help = "The CA certificates used to verify etcd, in PEM. Turns on TLS for etcd."},
    {"etcd-cert", FA_OPTION_TEXT, FIELD(cluster.etcd_cert), "FILE",
     .help = "The client certificate to present to etcd, in PEM."},
    {"etcd-key", FA_OPTION_TEXT, FIELD(cluster.etcd_key), "FILE",
     .help = "The private key of --etcd-cert, in PEM."},
    {"etcd-user", FA_OPTION_TEXT, FIELD(cluster.etcd_user), "NAME",
     .help = "The user to log in as, if etcd has password authentication."},
    {"etcd-password-file", FA_OPTION_TEXT, FIELD(cluster.etcd_password_file), "FILE",
     .help = "A file whose first line is the password of --etcd-user."},
    {"etcd-compaction", FA_OPTION_CUSTOM, FIELD(cluster.compaction), "auto|off|SIZE", .fallback = "auto",
     .read = read_compaction,
     .help = "The leader compacts etcd's history whenever the database has grown by this size. auto means "
             "1MiB, or 256MiB if other programs also have keys in etcd."},
};

static const fa_option relay_options[] = {
    {"upstream", FA_OPTION_TEXT, FIELD(upstream.address), "HOST:PORT",
     .implied = "the address in --upstream-credentials, if given",
     .help = "Run as a relay: follow the run of the parent daemon at this address, and send it one partial "
             "sum per round."},
    {"upstream-credentials", FA_OPTION_TEXT, FIELD(upstream.credentials), "FILE",
     .help = "This relay's credentials file, made by `fedagg enroll` at the parent."},
    {"upstream-key", FA_OPTION_TEXT, FIELD(upstream.key), "FILE",
     .help = "This relay's private key, if it made its own with `fedagg keygen`."},
    {"upstream-name", FA_OPTION_TEXT, FIELD(upstream.name), "NAME",
     .help = "The relay's client name at its parent, if it has no credentials file."},
    {"upstream-ca", FA_OPTION_TEXT, FIELD(upstream.ca), "FILE",
     .help = "Additional CA certificates used to verify the parent, in PEM. Turns on TLS for the parent."},
};

static const fa_option resource_options[] = {
    {"durability", FA_OPTION_CHOICE, FIELD(run.durability),
     .fallback = "update", .choices = FA_REGISTRY("level", durabilities),
     .help = "What survives a crash: every update that got a receipt (update), or only finished rounds "
             "(round)."},
    {"memory-limit", FA_OPTION_SIZE, FIELD(run.memory_limit), .min = FA_LEAST_BUDGET, .max = FA_MAX_BYTES,
     .implied = "the cgroup's limit, or 7/8 of the machine's memory",
     .help = "The most resident memory for the whole daemon. A model that does not fit goes through scratch "
             "files in the state directory."},
    {"memory-budget", FA_OPTION_SIZE, FIELD(run.memory_budget), .min = FA_LEAST_BUDGET, .max = FA_MAX_BYTES,
     .implied = "the least of 512MiB, an eighth of --memory-limit, and a quarter of the cgroup's or ulimit's limit",
     .help = "Memory for updates that are arriving or waiting to be aggregated. Updates that do not fit go "
             "to disk."},
    {"disk-budget", FA_OPTION_SIZE, FIELD(run.disk_budget), .min = FA_LEAST_BUDGET, .max = FA_MAX_BYTES,
     .implied = "half of the space that is free at start, or what a robust or paged round needs",
     .help = "Disk space for updates in the state directory."},
    {"threads", FA_OPTION_COUNT, FIELD(run.aggregate.threads), .min = 1, .max = 256,
     .implied = "the CPUs available, up to 8, and fewer under a --memory-limit below 1GiB",
     .help = "The number of worker threads."},
};

static const fa_option report_options[] = {
    {"log-level", FA_OPTION_CHOICE, FIELD(log_level),
     .fallback = "info", .choices = FA_REGISTRY("level", log_levels),
     .help = "The lowest level of message to log on standard error."},
    {"log-format", FA_OPTION_CHOICE, FIELD(log_format),
     .fallback = "text", .choices = FA_REGISTRY("format", log_formats),
     .help = "Log plain text, or one JSON object per line."},
    {"trace", FA_OPTION_TEXT, FIELD(meter.trace_path), "FILE",
     .help = "Write a trace of each request to this file, for viewing in Perfetto."},
    {"cost-log", FA_OPTION_TEXT, FIELD(meter.log_path), "FILE",
     .help = "Add a line of JSON to this file for each request, with its times and bytes."},
    {"cost-log-limit", FA_OPTION_SIZE, FIELD(meter.log_limit), .fallback = "256MiB", .min = FA_MIB, .max = FA_MAX_BYTES,
     .help = "Rotate the cost log at this size. The full log is renamed to FILE.1, replacing any earlier "
             "FILE.1."},
    {"norms", FA_OPTION_CHOICE, FIELD(run.aggregate.norms), .fallback = "sampled", .choices = FA_REGISTRY("method", norms),
     .help = "How to measure each update's norm, which is used to find outliers. sampled reads a sample of "
             "each large tensor and costs almost nothing; exact reads every update once more. With "
             "--clip-norm, norms are always exact."},
    {"cost-accessors", FA_OPTION_TEXT, FIELD(meter.accessors), "NAME,...", .fallback = FA_DEFAULT_ACCESSORS,
     .help = "Count bytes per request, for the whole process, or not at all: request, process or none."},
    {"cost-measurements", FA_OPTION_TEXT, FIELD(meter.measurements), "NAME,...", .fallback = FA_DEFAULT_MEASUREMENTS,
     .help = "The times to measure for each phase of a request: wall, cpu or queue."},
};

static const fa_option check_options[] = {
    {"check", FA_OPTION_SWITCH, FIELD(check), .command_only = true,
     .help = "Check the options, the files that they name and any stored run, then exit. Nothing is started "
             "or written, so this is safe while a daemon is running."},
};

static const fa_option plan_options[] = {
    {"json", FA_OPTION_SWITCH, FIELD(json), .command_only = true,
     .help = "Print the plan as JSON."},
};

#define DAEMON_GROUPS                                                \
    {"The run", FA_REGISTRY("option", run_options)},                 \
    {"Aggregation", FA_REGISTRY("option", aggregation_options)},     \
    {"The optimiser", FA_REGISTRY("option", optimizer_options)},     \
    {"Who takes part", FA_REGISTRY("option", participation_options)}, \
    {"Differential privacy", FA_REGISTRY("option", privacy_options)}, \
    {"Secure aggregation", FA_REGISTRY("option", secure_options)},   \
    {"Evaluation", FA_REGISTRY("option", evaluation_options)},       \
    {"Network", FA_REGISTRY("option", network_options)},             \
    {"Security", FA_REGISTRY("option", security_options)},           \
    {"Cluster", FA_REGISTRY("option", cluster_options)},             \
    {"Relay", FA_REGISTRY("option", relay_options)},                 \
    {"Storage and resources", FA_REGISTRY("option", resource_options)}, \
    {"Reporting", FA_REGISTRY("option", report_options)}
// clang-format on

_Static_assert(offsetof(fa_config, run) == 0, "the rows of a run's options fill an fa_run_options too");

const fa_syntax fa_serve_syntax = {
    .command = "serve",
    .usage = "--state-dir DIR --clients-per-round N [options]",
    .about =
        "Run the daemon. In each round it averages the clients' updates, and publishes the next version of "
        "the model in DIR/models. If you start it again on the same directory, it continues the run with "
        "the same options. SIGTERM or Ctrl-C stops it cleanly.\n\n"
        "You can also set each option with an environment variable, such as FEDAGG_STATE_DIR, or a key in "
        "the --config file. Flags override variables, and variables override the file. A SIZE is written "
        "like 512M or 2GiB, and a DURATION like 250ms, 90s or 1h30m.",
    .examples = "  # 20 rounds of 10 clients\n"
                "  fedagg serve --model init.safetensors --state-dir run1 \\\n"
                "      --rounds 20 --clients-per-round 10\n\n"
                "  # For sites on other machines, with the folder that `fedagg init fed` made,\n"
                "  # where a round closes with 8 of the 10 after five minutes\n"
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
