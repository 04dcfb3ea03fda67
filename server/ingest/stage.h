/* Where an update's payload waits, byte for byte as it came, until it has been folded.
 *
 * It is in memory, in a file, or both. An event loop appends to the memory while a disk worker writes behind
 * it to the file: the loop calls fa_stage_plan_write, and makes no further plan until the worker's
 * fa_stage_write is done. */
#pragma once

#include <stdatomic.h>

#include "core/fs.h"
#include "server/ingest/budget.h"

#define FA_PAYLOAD_SUFFIX ".payload"

/* What a run's stages share. */
typedef struct {
    fa_budget *budget;
    fa_path directory;
    bool durable;
    bool files_all; /* even a small payload gets a file */
    bool rereads;   /* each payload may be read whole more than once, as for its norm and its fold */
    _Atomic uint64_t last_file;
    _Atomic uint64_t failed_at; /* when the disk last refused an update, or 0 if it has taken one since */
} fa_staging;

/* A payload's file, and its share of the disk budget. */
typedef struct {
    uint64_t number; /* 0: none */
    uint64_t bytes;
} fa_payload_file;

typedef struct {
    fa_staging *staging;
    fa_room room;
    fa_payload_file file;
    int fd;
    bool direct;          /* the file is written around the page cache */
    bool is_dense;        /* so the fold will read it once, from front to back, in large pieces */
    bool is_timed;        /* until fa_stage_judge_pace has decided */
    bool has_sample_file; /* the copy that sample.h describes is incomplete, and has a name */
    int sample_fd;        /* that copy once it is complete, or -1 */
    uint64_t first_byte_at;
    uint64_t size;
    uint64_t received;         /* only the event loop changes this */
    uint64_t written, planned; /* the disk worker owns these while it writes */
} fa_stage;

void fa_stage_init(fa_stage *stage, fa_staging *staging);
fa_room_answer fa_stage_reserve(fa_stage *stage, uint64_t size, uint64_t asked_at, fa_error *err);
/* After a restart: takes over a payload that is in a file already, or copies one that was in the journal. */
bool fa_stage_adopt_file(fa_stage *stage, fa_payload_file file, fa_error *err);
bool fa_stage_adopt_bytes(fa_stage *stage, const void *data, uint64_t size, fa_error *err);

/* A slow upload would hold its buffer for long, and fill new pages with bytes that go to disk anyway. After
 * the first of these calls, a large payload that is in both places is allowed only its first part. The second
 * call, between writes, returns true once that part has shown the pace. The allowance has then risen, and a
 * slow payload has moved to a ring. */
void fa_stage_watch_pace(fa_stage *stage);
bool fa_stage_judge_pace(fa_stage *stage);

/* Whether the payload will have to be read from the disk itself, since not even the page cache gets it. */
bool fa_stage_is_uncached(const fa_stage *stage);
fa_path fa_stage_sample_path(const fa_stage *stage);

/* How far into the payload fa_stage_append may go. Not while a write is under way. */
uint64_t fa_stage_allowance(const fa_stage *stage);
void fa_stage_append(fa_stage *stage, const void *data, size_t size);

/* Returns whether there is enough to be worth writing. */
bool fa_stage_plan_write(fa_stage *stage);
/* The write that completes the file also syncs it, if updates are to be durable. */
bool fa_stage_write(fa_stage *stage, fa_error *err);

/* Part of a complete payload, aligned to `alignment`: where it lies if it can be, or else in `scratch`. */
const void *fa_stage_view(const fa_stage *stage, uint64_t offset, size_t size, size_t alignment,
                          void *scratch, fa_error *err);

/* Leaves a complete payload in its file alone, which each view then opens. */
void fa_stage_rest(fa_stage *stage);
/* Keeps that file open for many views, until the next rest. Returns whether it could. */
bool fa_stage_wake(fa_stage *stage);

/* Frees all but the file, which is returned for the caller to remove when it is no longer needed. */
fa_payload_file fa_stage_release(fa_stage *stage);

fa_path fa_payload_path(const char *directory, uint64_t number);
void fa_payload_remove(fa_staging *staging, fa_payload_file file); /* waits on the disk, if there is a file */
