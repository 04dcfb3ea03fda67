#include "server/daemon/check.h"

#include <errno.h>
#include <libgen.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/files/hf/files.h"
#include "server/aggregate/privacy/options.h"
#include "server/api/access/access.h"
#include "server/api/access/certificates.h"
#include "server/cluster/cluster.h"
#include "server/daemon/resources.h"
#include "server/relay/parent.h"
#include "server/relay/relay.h"
#include "server/run/overrides.h"
#include "server/run/run.h"
#include "server/run/slot.h"
#include "server/run/table/catalog.h"
#include "server/store/high_water_mark.h"

static fa_path parent_of(fa_path path)
{
    return fa_path_of("%s", dirname(path.text));
}

static bool check_writable(const char *path, bool is_directory, fa_error *err)
{
    struct stat status;
    if (stat(path, &status) == 0 && (is_directory ? !S_ISDIR(status.st_mode) : !S_ISREG(status.st_mode))) {
        return fa_fail(err, FA_INVALID, "%s is not %s", path,
                       is_directory ? "a directory" : "an ordinary file");
    }
    return access(path, W_OK) == 0 || fa_fail_errno(err, "cannot write to %s", path);
}

static bool is_absent(const char *path)
{
    return access(path, F_OK) != 0 && errno == ENOENT;
}

/* A start makes whichever of its parents are missing. */
static bool check_state_directory(const char *path, fa_error *err)
{
    return check_writable(fa_path_nearest(path).text, true, err) || fa_fail_within(err, "--state-dir");
}

static bool check_output(const char *option, const char *path, fa_error *err)
{
    return !path ||
           (is_absent(path) ? check_writable(parent_of(fa_path_of("%s", path)).text, true, err)
                            : check_writable(path, false, err)) ||
           fa_fail_within(err, "--%s", option);
}

static bool check_meter(fa_meter_options options, fa_error *err)
{
    if (!check_output("trace", options.trace_path, err) || !check_output("cost-log", options.log_path, err)) {
        return false;
    }
    options.trace_path = options.log_path = NULL;
    fa_meter *meter = fa_meter_create(&options, err);
    bool ok = meter != NULL;
    fa_meter_free(meter);
    return ok;
}

/* A daemon may be changing the journal, so this goes by the high-water mark. */
static bool check_private_round(const fa_config *config, const fa_state *state, fa_error *err)
{
    bool found;
    uint64_t newest;
    fa_controls *controls =
        fa_version_find_newest(state, &found, &newest, err) ? fa_controls_load(state, err) : NULL;
    if (!controls) {
        return false;
    }
    fa_controls kept = *controls;
    fa_run_options in_force = config->run;
    fa_overrides_reset(&kept, &config->run.reset);
    fa_overrides_apply(&config->run, &kept, &in_force);
    bool is_open = found && (in_force.rounds == 0 || newest < in_force.rounds);
    bool ok =
        !is_open || fa_privacy_check_size(&in_force.aggregate.privacy, in_force.aggregate.clients_per_round,
                                          fa_high_water_mark_count(state, newest + 1), err);
    fa_controls_free(controls);
    return ok;
}

static bool check_run(const fa_config *config, const fa_model *model, fa_name *intent, fa_error *err)
{
    fa_host host = {.factory = fa_factory_create(config->run.aggregate.kernel_backend, err)};
    fa_run_slot slot = {.host = &host, .config = &config->run};
    bool begun = false;
    bool ok = host.factory && fa_state_peek(&slot.state, config->run.state_dir, err) &&
              fa_relay_check_directory(&slot.state, &config->upstream, err) &&
              fa_run_check(&slot, model, &begun, err) &&
              (!begun || !fa_is_private(&config->run.aggregate.privacy) ||
               check_private_round(config, &slot.state, err));
    if (begun) {
        *intent = fa_name_of("continue run %s", slot.state.run_id.text);
    } else if (fa_has_parent(&config->upstream)) {
        *intent = (fa_name){"join its parent's run"};
    } else {
        *intent = model ? (fa_name){"begin a new run"} : (fa_name){"wait for a client to supply a model"};
    }
    fa_state_close(&slot.state);
    fa_factory_free(host.factory);
    return ok;
}

/* Once an admin has started or stopped a run, --model is ignored. */
static bool check_first_run(const fa_config *config, fa_name *intent, fa_error *err)
{
    bool wants_model = config->run.model && !fa_catalog_exists(config->run.state_dir);
    fa_model *model = wants_model ? fa_model_load_with_files(config->run.model, err) : NULL;
    bool ok = (model || !wants_model) && check_run(config, model, intent, err);
    fa_model_free(model);
    return ok;
}

/* A later run has options of its own, and cannot keep the daemon from starting. */
static bool check_runs(const fa_config *config, fa_name *intent, fa_error *err)
{
    fa_catalog catalog = {0};
    bool ok = fa_catalog_load(&catalog, config->run.state_dir, err);
    const fa_run_entry *served = ok ? fa_catalog_served(&catalog) : NULL;
    if (!served) {
        *intent = (fa_name){"wait for `fedagg run start`"};
    } else if (fa_is_first_run(served->name)) {
        ok = check_first_run(config, intent, err);
    } else {
        *intent = fa_name_of("continue the run '%s'", served->name);
    }
    fa_catalog_clear(&catalog);
    return ok;
}

static bool check_credentials(const fa_access_options *options, fa_error *err)
{
    fa_certificates certificates;
    bool ok = fa_certificates_open(&certificates, options, err) && fa_access_check(options, err);
    fa_certificates_close(&certificates);
    return ok;
}

static bool check_parent(const fa_config *config, fa_error *err)
{
    if (!fa_has_parent(&config->upstream)) {
        return true;
    }
    fa_client *client =
        fa_parent_open_client(&config->upstream, (fa_client_options){.insecure = config->insecure}, err);
    bool ok = client != NULL;
    fa_client_close(client);
    return ok;
}

bool fa_check_start(const fa_config *config, fa_name *intent, fa_error *err)
{
    return fa_resources_prepare(config, err) && check_state_directory(config->run.state_dir, err) &&
           check_meter(config->meter, err) && fa_slot_check_roster(&config->run, err) &&
           check_credentials(&config->access, err) &&
           fa_cluster_check(&config->cluster, config->run.state_dir, err) && check_parent(config, err) &&
           check_runs(config, intent, err) &&
           (config->run.memory_limit == 0 || fa_resources_check_idle(config, err));
}
