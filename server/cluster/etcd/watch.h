/* Follows the changes to a range of keys from etcd's thread, through any member that has a quorum, and queues
 * them for one other thread. */
#pragma once

#include "server/cluster/etcd/keys.h"

typedef struct fa_watch fa_watch;

/* It does nothing until fa_watch_follow. */
fa_watch *fa_watch_open(fa_etcd *etcd, const char *start, void (*wake)(void *context), void *context,
                        fa_error *err);
void fa_watch_close(fa_watch *watch); /* accepts NULL */

/* Forgets what is queued, and follows the changes after that revision. */
void fa_watch_follow(fa_watch *watch, int64_t revision);
/* Tells it that reading everything has failed. It fails so too, until etcd has answered again. */
void fa_watch_give_up(fa_watch *watch, const fa_error *why);

/* Moves what is queued, which is whole revisions in order, to the end of `changes`, even if it fails. It
 * fails while etcd cannot be followed. `lost` gets whether it needs a revision to follow from. */
bool fa_watch_take(fa_watch *watch, fa_etcd_entries *changes, bool *lost, fa_error *err);
/* Waits until there may be something new since the last take, or until that time. */
void fa_watch_wait(fa_watch *watch, uint64_t deadline);
