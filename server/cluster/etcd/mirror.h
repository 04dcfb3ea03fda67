/* A copy in memory of the keys that start in a certain way, which a watch keeps up to date.
 *
 * It belongs to one thread, and changes only within fa_mirror_update and fa_mirror_await, so its items are
 * valid until the next of those. It always shows what etcd held at one revision, and never goes back. It
 * outlasts lost connections, silent ones, members that have lost their quorum, and compactions, if need be by
 * reading everything again. */
#pragma once

#include "server/cluster/etcd/etcd.h"

typedef struct fa_mirror fa_mirror;

/* `wake` is called on etcd's thread when there may be something for fa_mirror_update, and must be quick. */
fa_mirror *fa_mirror_open(fa_etcd *etcd, const char *start, void (*wake)(void *context), void *context,
                          fa_error *err);
void fa_mirror_close(fa_mirror *mirror); /* before its etcd; accepts NULL */

/* Takes in all that has come. It blocks only if it has to read everything, as it does the first time. It
 * fails at once, and keeps what it has, for as long as it cannot follow etcd: from when every endpoint has
 * failed, or none has answered for a call's timeout, until one does. What was missed comes soon after that.
 */
bool fa_mirror_update(fa_mirror *mirror, fa_error *err);
/* Updates until it has reached a revision that changed one of its keys, for at most a call's timeout. */
bool fa_mirror_await(fa_mirror *mirror, int64_t revision, fa_error *err);

/* It has every change up to this one. */
int64_t fa_mirror_revision(const fa_mirror *mirror);

/* Keys are given, and come back, with their `start`. These return NULL if there is none. */
const fa_etcd_item *fa_mirror_find(const fa_mirror *mirror, const char *key);
/* Items in the order of their `modified`, then of their keys. Finding the first that was modified after a
 * revision takes time only for the items that follow it. */
const fa_etcd_item *fa_mirror_since(const fa_mirror *mirror, int64_t revision);
const fa_etcd_item *fa_mirror_next(const fa_etcd_item *item);
/* The items whose keys have that folder, which ends in their last slash, in no particular order. This takes
 * time only for those. */
const fa_etcd_item *fa_mirror_first_in(const fa_mirror *mirror, const char *folder);
const fa_etcd_item *fa_mirror_next_in(const fa_etcd_item *item);
