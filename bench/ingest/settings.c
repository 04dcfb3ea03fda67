#include "settings.h"

#include <getopt.h>
#include <inttypes.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>

#include "core/checked.h"
#include "fedagg/tensor.h"

const char settings_usage[] =
    "Usage: fedagg-bench-ingest [OPTION...] [-- SERVE_ARGUMENT...]\n"
    "\n"
    "Starts the fedagg that lies beside this program, and measures whole rounds over loopback, beside a\n"
    "bare TCP sink and source that move the same bytes. It fails if the published mean is wrong.\n"
    "\n"
    "  --clients N        updates in a round (16)\n"
    "  --concurrency N    transfers at once (as many as there are clients, up to 4096)\n"
    "  --values N         f32 values in an update (25500000)\n"
    "  --tensors N        tensors that they are split into (160)\n"
    "  --model FILE       take the shapes and the float type from this model, in place of those two\n"
    "  --rounds N         rounds to measure, after one to warm up (5)\n"
    "  --durability KIND  round, or update, which also measures the disk (round)\n"
    "  --folder PATH      where to keep the state meanwhile (beside this program)\n"
    "  --daemon PATH      measure this fedagg instead\n"
    "  --tls              enroll each client with a certificate, and add a bare OpenSSL sink\n"
    "  --throttle N       limit each upload to N Mbit/s, and add a bare sink that batches its reads\n"
    "  --fresh-memory     receive each download into new pages, where each thread would reuse its own\n"
    "  --probe            time a status request every millisecond meanwhile, which costs the server a "
    "little\n"
    "  --quick            a check that all works: --clients 4 --values 500000 --rounds 2\n"
    "  --json             print JSON, not a table\n";

static const struct option options[] = {
    {"clients", required_argument, NULL, 'c'},
    {"concurrency", required_argument, NULL, 'n'},
    {"values", required_argument, NULL, 'v'},
    {"tensors", required_argument, NULL, 't'},
    {"model", required_argument, NULL, 'm'},
    {"tls", no_argument, NULL, 'T'},
    {"throttle", required_argument, NULL, 'l'},
    {"fresh-memory", no_argument, NULL, 'F'},
    {"probe", no_argument, NULL, 'p'},
    {"rounds", required_argument, NULL, 'r'},
    {"durability", required_argument, NULL, 'd'},
    {"folder", required_argument, NULL, 'f'},
    {"daemon", required_argument, NULL, 'D'},
    {"quick", no_argument, NULL, 'q'},
    {"json", no_argument, NULL, 'j'},
    {"help", no_argument, NULL, 'h'},
    {0},
};

static bool parse_count(const char *option, uint64_t limit, uint64_t *count, fa_error *err)
{
    char *end;
    *count = strtoull(optarg, &end, 10);
    return (!*end && *count >= 1 && *count <= limit) ||
           fa_fail(err, FA_INVALID, "%s: expected a number from 1 to %" PRIu64 ", got '%s'", option, limit,
                   optarg);
}

static bool apply(settings *self, int option, const char *word, fa_error *err)
{
    switch (option) {
    case 'c':
        return parse_count("--clients", 1000000, &self->clients, err);
    case 'n':
        return parse_count("--concurrency", MAX_CONCURRENCY, &self->concurrency, err);
    case 'v':
        return parse_count("--values", 16 * FA_GIB, &self->values, err);
    case 't':
        return parse_count("--tensors", FA_MAX_TENSORS, &self->tensors, err);
    case 'm':
        self->model = optarg;
        return true;
    case 'T':
        self->tls = true;
        return true;
    case 'l':
        return parse_count("--throttle", 10000, &self->throttle, err);
    case 'F':
        self->fresh_memory = true;
        return true;
    case 'p':
        self->probe = true;
        return true;
    case 'r':
        return parse_count("--rounds", MAX_ROUNDS, &self->rounds, err);
    case 'd':
        self->durability = optarg;
        return settings_journalled(self) || strcmp(optarg, "round") == 0 ||
               fa_fail(err, FA_INVALID, "--durability: expected round or update, got '%s'", optarg);
    case 'f':
        self->folder = fa_path_of("%s", optarg);
        return true;
    case 'D':
        self->daemon = fa_path_of("%s", optarg);
        return true;
    case 'q':
        self->clients = 4;
        self->values = 500000;
        self->rounds = 2;
        return true;
    case 'j':
        self->json = true;
        return true;
    case 'h':
        self->help = true;
        return true;
    default:
        return fa_fail(err, FA_INVALID, "'%s' is not an option, or lacks its value", word);
    }
}

static bool find_neighbours(settings *self, fa_error *err)
{
    fa_path program;
    if (!realpath("/proc/self/exe", program.text)) {
        return fa_fail_errno(err, "cannot find this program's folder");
    }
    self->folder = fa_path_of("%s", dirname(program.text));
    self->daemon = fa_path_of("%s/fedagg", self->folder.text);
    return true;
}

bool settings_parse(settings *self, int argc, char **argv, fa_error *err)
{
    *self = (settings){
        .clients = 16,
        .concurrency = MAX_CONCURRENCY,
        .values = 25500000,
        .tensors = 160,
        .rounds = 5,
        .durability = "round",
    };
    if (!find_neighbours(self, err)) {
        return false;
    }
    opterr = 0;
    for (int option; (option = getopt_long(argc, argv, "+h", options, NULL)) != -1;) {
        if (!apply(self, option, argv[optind - 1], err)) {
            return false;
        }
    }
    self->concurrency = fa_min(self->concurrency, self->clients);
    self->tensors = fa_min(self->tensors, self->values);
    self->serve_arguments = argv + optind;
    return argc - optind <= MAX_SERVE_ARGUMENTS ||
           fa_fail(err, FA_INVALID, "there are over %d arguments for serve", MAX_SERVE_ARGUMENTS);
}

bool settings_journalled(const settings *self)
{
    return strcmp(self->durability, "update") == 0;
}
