/* The roles of a model's tensors: which are frozen, local or running statistics, and which names are tied to
 * one tensor.
 *
 * They have two sources. The run's options give patterns, and a pattern that matches any name of a tensor
 * applies to it. What only the model's author knows is a JSON record in the model's metadata, under
 * FA_META_ROLES. The record therefore goes wherever a version goes: to disk, to replicas and relays, and into
 * the next run.
 *
 * An fa_roles borrows its model, and belongs to the thread that read it. */
#pragma once

#include <jansson.h>

#include "server/model/schema.h"

/* The record's members. */
#define FA_ROLES_TIED "tied"             /* an object: each further name, and the name of its tensor */
#define FA_ROLES_STATISTICS "statistics" /* a list of names, or "unknown" */
#define FA_ROLES_WITHHELD "withheld"     /* a list of names */

/* Given to --statistics, this says that the model has none. */
#define FA_NO_STATISTICS "none"

typedef struct {
    bool frozen, local, statistic; /* by a pattern, or for a statistic by the record too */
    bool marked;                   /* the record calls it a statistic */
    bool withheld;                 /* the record says that its values are zeros in place of a site's own */
} fa_role_set;

/* Zeroed, it is empty. */
typedef struct {
    const fa_model *model;
    fa_role_set *of;       /* one for each tensor */
    json_t *tied;          /* as in the record, but only names that are not tensors, tied to ones that are */
    bool statistics_given; /* the record lists them, even if there are none */
    bool statistics_unknown; /* the record says that nobody has named them */
} fa_roles;

/* The model's record, for json_decref. It is an empty object if there is none. */
json_t *fa_roles_parse(const fa_model *model, fa_error *err);

/* A pulled file leaves out its withheld tensors, and this adds them again. They are empty, since each site
 * has a shape of its own. */
bool fa_roles_add_withheld(fa_model *model, const json_t *record, fa_error *err);

/* Fails if a pattern matches no name. The record may speak of tensors that the model lacks, since users cut
 * models down, and that is ignored. Call fa_roles_clear even if it fails. */
bool fa_roles_read(fa_roles *roles, const fa_model *model, const json_t *record, const fa_schema_rules *rules,
                   fa_error *err);
void fa_roles_clear(fa_roles *roles);

/* Puts the record in the metadata of `model`, unless there is nothing to record. */
bool fa_roles_store(const fa_roles *roles, fa_model *model, fa_error *err);

/* The roles of the tensor that has this name among its own, or NULL if there is none. */
fa_role_set *fa_roles_find(const fa_roles *roles, const char *name);

/* Whether every name is only a position in a list, such as "3" or NumPy's "arr_3". */
bool fa_has_positional_names(const fa_model *model);
