/* The file of `push --residual`, which holds what compression has left unsent, so that the next round's
 * update can carry it. Only the main thread uses it. */
#pragma once

#include "cli/destination.h"
#include "fedagg/client.h"

/* Whose residual it is, and the round that is being pushed. */
typedef struct {
    const char *run_id, *client;
    uint64_t round;
} fa_residual_owner;

/* Zeroed, it is none, and may be closed. */
typedef struct {
    fa_path path;
    fa_model *stored;      /* NULL if there is no file yet */
    uint64_t stored_round; /* of the push that wrote it */
    const char *owed;      /* the prefix of those of its tensors that this round is to carry; NULL for none */
    fa_model *next;        /* what the file becomes if the update counts */
} fa_residual;

/* Fails if the file exists and is not this owner's, or is from a later round. Close it even then. */
bool fa_residual_open(fa_residual *residual, const char *file, const fa_residual_owner *owner, fa_error *err);
/* A receipt does not prove that an update reached the model. This asks the server about the update that wrote
 * the file, and sets aside what that left unsent if it was dropped or if a rollback in `status` has undone
 * it. */
bool fa_residual_confirm(fa_residual *residual, fa_client *client, const fa_status *status, fa_error *err);
void fa_residual_close(fa_residual *residual);

/* What earlier rounds left unsent of this tensor, or NULL. */
const fa_tensor *fa_residual_owed(const fa_residual *residual, const char *name);
/* Notes what this round leaves unsent of a tensor, whose values it borrows. */
bool fa_residual_leave(fa_residual *residual, const fa_tensor *unsent, fa_error *err);
/* For when the update has its receipt. Only the owner can read the file. Tensors that were not in it keep
 * what they were owed. */
bool fa_residual_save(fa_residual *residual, fa_error *err);
