/* The open round's updates, for a rule that needs them all at once. Their payloads are in files, which the
 * journal owns, and are read a piece at a time: only their descriptions take memory. The combiner owns the
 * buffer and its updates, and a rule may reorder them. */
#pragma once

#include "server/ingest/update.h"

enum {
    FA_MAX_BUFFERED = 1 << 14
};

/* A zeroed buffer is empty. It never has an abstention. */
typedef struct {
    fa_staged_update **updates; /* in the order of their positions, until a rule ranks them */
    size_t count, capacity;
    size_t left_out; /* the rule made no use of this many, which it put last */
} fa_update_buffer;

/* Takes the update, unless it fails. */
bool fa_update_buffer_add(fa_update_buffer *buffer, fa_staged_update *update, fa_error *err);
void fa_update_buffer_clear(fa_update_buffer *buffer);

/* Gives the updates an order that does not depend on when they came. */
void fa_update_buffer_sort_by_name(const fa_update_buffer *buffer);

/* Returns that tensor of a buffered update, or NULL if it was not sent. */
const fa_part *fa_buffered_part(const fa_staged_update *update, const fa_entry *entry);

/* Opens as many of the files as the process can spare descriptors for, before a pass of many short reads. */
void fa_update_buffer_wake(const fa_update_buffer *buffer);
void fa_update_buffer_rest(const fa_update_buffer *buffer);

/* Lists the clients that were left out, last first. Returns how many names it has stored. */
size_t fa_update_buffer_list_left_out(const fa_update_buffer *buffer, const char **names, size_t capacity);

/* Returns a number that stands for exactly these updates, in this order and on these terms. It is never 0. */
uint64_t fa_update_buffer_fingerprint(const fa_update_buffer *buffer);

/* Returns the memory that this many updates take. */
uint64_t fa_update_buffer_bytes(const fa_schema *schema, uint64_t updates);
