/* A file of checksummed records, which is only appended to. One thread at a time may use an fa_records, and
 * any thread may read a file.
 *
 * Each record says how much of the file had been synced when it was written. So a reader that meets a bad
 * record can tell a torn tail, which nobody was promised, from damage to something that was on disk. */
#pragma once

#include <protobuf-c/protobuf-c.h>

#include "core/fs.h"

enum {
    FA_RAW_RECORD_BYTES = 4 << 20
};

typedef struct {
    int fd; /* -1 when closed */
    fa_path path;
    uint64_t salt;
    uint64_t size; /* with what is buffered */
    uint64_t flushed, synced;
    char *buffer;
    bool has_leftovers; /* the file may hold bytes beyond `flushed`, which must go before more are written */
    bool lost_sync;     /* a sync failed, so the system may have dropped what it had not yet written */
} fa_records;

#define FA_RECORDS_CLOSED ((fa_records){.fd = -1})

/* Creates the file if need be, and keeps only its first `size` bytes. */
bool fa_records_open(fa_records *records, const fa_path *path, uint64_t salt, uint64_t size, fa_error *err);
/* The same for a file that an earlier process wrote, of which `size` bytes have been read and found intact.
 * Afterwards those are surely on disk, and the rest is surely gone. */
bool fa_records_resume(fa_records *records, const fa_path *path, uint64_t salt, uint64_t size, fa_error *err);
void fa_records_close(fa_records *records); /* drops what is buffered */

/* After one of these fails, rewind to the end of a record, or close. */
bool fa_records_append(fa_records *records, const void *data, size_t size, fa_error *err);
bool fa_records_append_message(fa_records *records, const ProtobufCMessage *message, fa_error *err);
/* Appends an array of any size, cut into records of at most FA_RAW_RECORD_BYTES. */
bool fa_records_append_array(fa_records *records, const char *data, uint64_t size, fa_error *err);

/* Appends a message, and commits it if `commits`. After a failure it takes the message back. */
bool fa_records_add(fa_records *records, const ProtobufCMessage *message, bool commits, fa_error *err);

bool fa_records_flush(fa_records *records, fa_error *err);
bool fa_records_sync(fa_records *records, fa_error *err);
/* Syncs, then adds an empty record that vouches for the rest, so that damage to the last one is noticed too.
 */
bool fa_records_commit(fa_records *records, fa_error *err);

/* Takes back everything after `size`. Returns whether it is durably gone; if not, the next write tries again.
 */
bool fa_records_rewind(fa_records *records, uint64_t size);

typedef struct {
    uint64_t salt;
    /* If `exact`, that many bytes must be intact, and the rest is ignored. If not, a torn tail is allowed,
     * and this gets the size without it. */
    uint64_t size;
    bool exact;
    uint64_t offset; /* where to start; while a record is visited, where it is; and afterwards, where to go on
                        from */
    uint64_t synced; /* gets the most that any record read says had been synced */
    size_t most;     /* if not 0, stop after that many records */

    /* Records are unpacked as `type`, and freed after the visit unless it sets `*message` to NULL to keep
     * one. `visit_bytes` gets them as they are. If both visitors are given, only the first record is a
     * message. */
    const ProtobufCMessageDescriptor *type;
    bool (*visit_message)(void *context, void **message, fa_error *err);
    bool (*visit_bytes)(void *context, const uint8_t *data, size_t size, fa_error *err);
    void *context;
} fa_records_reading;

/* Visits each record but the empty ones. Errors name the file. */
bool fa_records_read(const fa_path *path, fa_records_reading *reading, fa_error *err);

/* Replaces a file atomically with a message and the records that `append_rest`, unless it is NULL, adds. */
bool fa_records_replace(const fa_path *path, uint64_t salt, const ProtobufCMessage *first,
                        bool (*append_rest)(fa_records *records, const void *context, fa_error *err),
                        const void *context, fa_error *err);

/* These are for a file of one record. Loading fails with FA_NOT_FOUND if there is no file. */
bool fa_record_save(const fa_path *path, uint64_t salt, const ProtobufCMessage *message, fa_error *err);
void *fa_record_load(const fa_path *path, uint64_t salt, const ProtobufCMessageDescriptor *type,
                     fa_error *err);

/* Fails with FA_UNSUPPORTED if a file or a record is in a later format than `newest`. */
bool fa_check_format(int64_t format, int newest, fa_error *err);
