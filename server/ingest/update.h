/* A staged update: its metadata, each of its tensors matched to the model and to a kernel, and its payload.
 *
 * The push that receives an update owns it, and works on it from its event loop or through a disk worker.
 * Once the push has submitted it, the run's threads read it, and the fold worker frees it. */
#pragma once

#include <event2/event.h>
#include <semaphore.h>

#include "core/scalar.h"
#include "fedagg/cost.h"
#include "kernels/op.h"
#include "server/ingest/stage.h"
#include "server/model/schema.h"
#include "server/model/update_meta.h"
#include "server/model/version.h"

/* One tensor of an update. In the staged payload it is its keys, then its values. */
typedef struct {
    const fa_entry *entry;
    const fa_kernel *fold; /* or Merge, or MaskedSum; NULL if the result is known, or is left to the rule */
    const fa_kernel *peak; /* of its values, or its scales; NULL unless they are floats or booleans */
    uint64_t offset, key_count, value_count;
    uint64_t sample_offset; /* in the copy that sample.h describes, if there is one */
    uint32_t block;
    fa_dtype dtype, key_dtype;
    fa_layout layout;
    fa_known_value known;
    bool is_delta;
    /* These mark what could not be checked as the bytes went by, and is left for fa_validate_staged. */
    bool unsorted, near_overflow;
    bool may_spoil_variance; /* it is a compressed delta of what may be a running statistic */
} fa_part;

/* A range of the payload as it travels, which holds a local tensor or one that has several names. A local
 * tensor is skipped, and so is every name of a tied tensor but the first to come. Skipped bytes are no part
 * of the update: they are never staged, so they never reach the disk. */
typedef struct {
    const fa_entry *entry;
    uint64_t start, bytes;
    bool is_skipped;
    fa_digest digest; /* of its bytes, once they have come, if it is to be compared */
} fa_payload_range;

/* How an update counts: with this weight, and as if its delta from the round's model were multiplied by
 * `scale`. */
typedef struct {
    double weight, scale;
} fa_term;

typedef struct fa_staged_update {
    const fa_schema *schema;
    fa_update_meta meta;
    bool delta;
    fa_term terms[FA_PURPOSES]; /* the weight that was sent and 1, until the fold worker weighs it */
    double norm;                /* of its whole delta, once weighed, if the combiner has a norm meter */
    fa_part *parts;
    size_t part_count, part_capacity;
    fa_payload_range *spans; /* in the payload's order, until it has all come */
    size_t span_count, span_capacity;
    uint64_t skipped_bytes;  /* part of `meta.payload_bytes` */
    uint64_t local_bytes;    /* part of `skipped_bytes` */
    fa_digest staged_digest; /* of the bytes that were not skipped, if any were */
    bool repeats_tied;       /* some tensor comes under more than one name */
    uint64_t *seen;          /* a bit for each of the model's tensors, and then one for each of their names */
    uint64_t elements;       /* to be folded */
    uint64_t charged;        /* to the budget, for all of this */
    bool ring_is_charged;
    fa_stage stage;
    struct {
        size_t part;
        uint64_t bytes;
    } sample; /* how far that copy has come */

    /* These fields are used from the moment that the update is submitted. */
    STAILQ_ENTRY(fa_staged_update) link;
    fa_version *base;      /* what it trained on, if it is stale; else NULL */
    uint64_t elapsed;      /* on the round's clock */
    uint64_t position;     /* 0 if it could not be stored */
    struct event *settled; /* activated when that is known */
    fa_error *why_lost;
    fa_request *request;
    sem_t released; /* posted once the push has done with the update and its request */
} fa_staged_update;

typedef STAILQ_HEAD(fa_update_queue, fa_staged_update) fa_update_queue;

/* Checks and copies the client's name, weight and metrics. */
fa_staged_update *fa_update_create(const fa_schema *schema, fa_staging *staging, const fa_update_meta *meta,
                                   bool delta, fa_error *err);
/* Adds the header's next tensor, or refuses it. */
bool fa_update_add(fa_staged_update *update, const fa_tensor *sent, fa_error *err);
/* Does the same for a tensor in the journal, whose bytes are there even if it is local. */
bool fa_update_add_stored(fa_staged_update *update, const fa_tensor *sent, fa_error *err);
bool fa_update_end_header(fa_staged_update *update, fa_error *err);

/* Returns the type in which a masked update has that tensor. */
fa_dtype fa_masked_word(const fa_entry *entry);

/* The smallest ring comes with a call. For an update that outlives its call, this charges the budget instead,
 * and returns whether there was room. */
bool fa_update_charge_ring(fa_staged_update *update);

/* Gives back the memory, and its share of the budget, of an update that waits on disk for its round's close.
 */
void fa_update_rest(fa_staged_update *update);

/* Frees all but the payload's file, which it returns. */
fa_payload_file fa_update_release(fa_staged_update *update);
/* Frees all, which waits on the disk if there is a file. Accepts NULL. */
void fa_update_free(fa_staged_update *update);

/* These return the size and the digest of the payload as it is staged. `meta` has those of the payload as it
 * came. */
static inline uint64_t fa_update_staged_bytes(const fa_staged_update *update)
{
    return update->meta.payload_bytes - update->skipped_bytes;
}

static inline const fa_digest *fa_update_staged_digest(const fa_staged_update *update)
{
    return update->skipped_bytes > 0 ? &update->staged_digest : &update->meta.digest;
}

/* What the part's values are multiplied by as they are folded. */
static inline double fa_part_factor(const fa_staged_update *update, const fa_part *part)
{
    const fa_term *term = &update->terms[part->entry->purpose];
    return term->weight * term->scale;
}

/* Whether the values of a stale update's base can go into this part's sum. */
static inline bool fa_part_needs_base(const fa_part *part)
{
    fa_purpose purpose = part->entry->purpose;
    return part->known != FA_VALUE_UNCHANGED && part->entry->elements > 0 &&
           (purpose == FA_STATISTIC || (purpose == FA_PARAMETER && !part->is_delta));
}

static inline uint64_t fa_part_key_bytes(const fa_part *part)
{
    return part->key_count * fa_dtype_size(part->key_dtype);
}

/* Where in the staged payload that value starts. The part ends at value `value_count`. */
static inline uint64_t fa_part_value_offset(const fa_part *part, uint64_t value)
{
    return part->offset + fa_part_key_bytes(part) + fa_values_bytes(part->dtype, value);
}

/* Returns the number of entries that the journal records for this part. That is 0 for dense values, unless
 * they are shorter than the model's. */
static inline uint64_t fa_part_entries(const fa_part *part)
{
    bool is_shorter =
        part->entry->may_be_shorter && part->layout == FA_DENSE && part->value_count < part->entry->elements;
    return part->layout == FA_SUM || is_shorter ? part->value_count : part->key_count;
}

/* Describes the part as a tensor of the model's shape, in the type and layout in which it was sent. */
static inline fa_tensor fa_part_as_sent(const fa_part *part)
{
    fa_tensor sent = *part->entry->tensor;
    sent.dtype = part->dtype;
    sent.layout = part->layout;
    sent.index_dtype = part->key_dtype;
    sent.entries = fa_part_entries(part);
    sent.block = part->block;
    return sent;
}

static inline bool fa_part_is_indexed(const fa_part *part)
{
    return part->layout == FA_SPARSE || part->layout == FA_ROWS;
}

/* How many different indices an indexed part could have. */
static inline uint64_t fa_part_places(const fa_part *part)
{
    return part->layout == FA_ROWS ? part->entry->tensor->shape[0] : part->entry->elements;
}
