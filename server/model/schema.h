/* The run's model, and what is fixed about each of its tensors.
 *
 * Tensors are ordered widest type first, so that every one is aligned with no padding, in memory and in
 * files. All is constant once built, but for the values of unfrozen tensors: those belong to the fold worker,
 * which turns each version into the next in place. */
#pragma once

#include "core/map.h"
#include "core/names.h"
#include "kernels/op.h"
#include "server/base/options/values.h"
#include "server/model/identity.h"

/* With a parameter's name after it, the name of its control variate. */
#define FA_CONTROL_PREFIX "fedagg.control."

/* What a tensor is for, which decides how the algorithms treat it. */
typedef enum {
    FA_PARAMETER,
    FA_STATISTIC, /* floats that are only ever averaged, such as running variances */
    FA_COUNTER,   /* integers and booleans; also the opaque types, which are frozen and have no kernels */
    FA_CONTROL,   /* a control variate, which the rule has added to the model */
    FA_PURPOSES
} fa_purpose;

typedef struct {
    const fa_tensor *tensor;
    uint64_t elements;      /* in units of fa_dtype_size, so bytes for a 4-bit or 6-bit type */
    uint64_t offset, bytes; /* within the model's values */
    uint64_t delta_offset,
        delta_bytes;     /* of its part of a delta (delta.h); with no bytes, it travels whole */
    bool frozen;         /* the server never changes it, for one of these reasons or by --freeze */
    bool local;          /* each client keeps its own */
    bool non_finite;     /* it holds a value that could not be averaged, as a mask does */
    bool withheld;       /* it is local, and its values are zeros, since no site's own are stored */
    bool may_be_shorter; /* an update may send less of it than the model has, along `short_axis` */
    uint8_t short_axis;
    fa_purpose purpose;
    size_t first_name, name_count; /* among the schema's names; the first is the tensor's own */
    fa_dtype sum_dtype;
    fa_dtype fold_dtype;   /* of the sums while the round is open: the same, or FA_BINNED */
    uint64_t sum_offset;   /* within the sums, where a frozen tensor takes no room */
    const fa_kernel *fold; /* for dense values in the model's own type */
    const fa_kernel *merge;
    const fa_kernel *collapse; /* binned sums only */
    const fa_kernel *mean;
    const fa_kernel *peak; /* floats only */
} fa_entry;

/* One of a tensor's names. Tied names share an entry. */
typedef struct {
    const char *text;
    const fa_entry *entry;
} fa_tensor_name;

typedef struct fa_schema fa_schema;

typedef struct {
    const fa_factory *factory;
    fa_dtype accumulate;
    bool binned;                            /* as for fa_operands */
    fa_text_list freeze, local, statistics; /* patterns; the last has a default */
    bool freeze_counters;
    bool takes_stale; /* an update may be folded into a later version than it trained on */
    bool has_controls;
    bool has_deltas; /* under --download-compression */
    bool adds_noise;
    /* The option, if any, under which a statistic that was taken for a parameter could be corrupted. */
    fa_name needs_statistics;
    /* The aggregation rule's function of the same name, or NULL if every shape must be the model's. */
    bool (*may_be_shorter)(const fa_tensor *model, uint8_t *axis);
    bool (*check_model)(const fa_schema *schema, fa_error *err); /* also the rule's, or NULL */
} fa_schema_rules;

struct fa_schema {
    fa_schema_rules rules;
    fa_model *model; /* with the user's metadata, and of the daemon's only the record of roles */
    char *values;    /* NULL until fa_schema_copy_values */
    fa_entry *entries;
    size_t count;
    uint64_t bytes, sum_bytes, delta_bytes;
    const fa_op *fold_op;

    fa_tensor_name *names; /* in the entries' order */
    size_t name_count;
    fa_map tied; /* the place in `names` of each further name; the schema owns the keys */
    bool has_withheld;
    bool statistics_unknown; /* the tensors are named by position, and nobody has said which are statistics */

    /* What every version's file repeats. */
    char *listing; /* from fa_safetensors_list */
    fa_digest header_digest;
};

bool fa_is_control_name(const char *name);

/* Fails unless `source` has a tensor, and one for each pattern. It borrows the values until
 * fa_schema_copy_values, and never reads those of a withheld tensor. */
fa_schema *fa_schema_create(const fa_model *source, const fa_schema_rules *rules, fa_error *err);
bool fa_schema_copy_values(fa_schema *schema, const fa_model *source, fa_error *err);
/* Copies in another version's values. Frozen ones are left alone, since other threads read them. */
bool fa_schema_replace_values(const fa_schema *schema, const fa_model *version, fa_error *err);
void fa_schema_free(fa_schema *schema); /* accepts NULL */

/* Returns where an element of a tensor is among the schema's values. */
static inline char *fa_schema_values(const fa_schema *schema, const fa_entry *entry, uint64_t element)
{
    return schema->values + entry->offset + element * fa_dtype_size(entry->tensor->dtype);
}

/* Takes any of a tensor's names, and returns NULL for any other. */
const fa_tensor_name *fa_schema_look_up(const fa_schema *schema, const char *name);
/* The same, but it fails with FA_UNKNOWN_TENSOR and a hint at the name that was meant. The hint is slow to
 * find, so do not let a peer ask for many. */
const fa_tensor_name *fa_schema_find(const fa_schema *schema, const fa_tensor *wanted, fa_error *err);

/* Asks the op's frontend about the operands, and the factory for the kernel that matches its answer. */
const fa_kernel *fa_schema_match(const fa_schema *schema, const fa_op *op, const fa_operands *operands,
                                 fa_abstract *abstract, fa_error *err);
/* The same for the fold of a tensor into its entry, whose own kernel is the match already made for the usual
 * case. */
const fa_kernel *fa_schema_match_fold(const fa_schema *schema, const fa_entry *entry,
                                      const fa_operands *operands, fa_abstract *abstract, fa_error *err);

/* The largest magnitude among some values of a float tensor, or infinity if one is not finite. */
double fa_peak_of(const fa_kernel *peak, const void *values, size_t count);
