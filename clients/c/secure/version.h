/* Reads the round's model as the protocol sees it: each name's role, and the hash of the whole. These
 * functions only borrow their arguments, and any thread may call them. */
#pragma once

#include "clients/c/client.h"
#include "secure/context.h"

/* Of tensor number `index` in `roles->listed`. */
fa_secure_role fa_version_role(const fa_fetched *roles, size_t index);

/* SHA-256 of a dense tensor's bytes, which may be paged. */
bool fa_tensor_sha256(const fa_tensor *tensor, fa_sha256 *hash, fa_error *err);

/* The protocol's `version`, with the names and roles of `roles` and the values of `model`. Fails with
 * FA_WRONG_BASE if `model` lacks a tensor that is neither tied nor withheld, or has it in another type or
 * shape. */
bool fa_version_hash(const fa_fetched *roles, const fa_model *model, fa_sha256 *hash, fa_error *err);

/* Fails with FA_WRONG_BASE if `model` has values that this hash does not cover. */
bool fa_version_check_covers(const fa_fetched *roles, const fa_model *model, fa_error *err);
