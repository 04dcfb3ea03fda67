/* Follows the changes to a range of keys from etcd's thread, through any member that has a quorum, and queues
 * them for one other thread. That thread owns the watch, and is the only one that calls these functions. */
#pragma once

#include "server/cluster/etcd/keys.h"

typedef struct fa_etcd_watch fa_etcd_watch;

/* It does nothing until fa_etcd_watch_follow. */
fa_etcd_watch *fa_etcd_watch_open(fa_etcd *etcd, const char *start, void (*wake)(void *context),
                                  void *context, fa_error *err);
void fa_etcd_watch_close(fa_etcd_watch *watch); /* accepts NULL */

/* Forgets what is queued, and follows the changes after that revision. */
void fa_etcd_watch_follow(fa_etcd_watch *watch, int64_t revision);
/* Tells it that reading everything has failed. It fails so too, until etcd has answered again. */
void fa_etcd_watch_give_up(fa_etcd_watch *watch, const fa_error *why);

/* Moves what is queued, which is whole revisions in order, to the end of `changes`, even if it fails. It
 * fails while etcd cannot be followed. `lost` gets whether it needs a revision to follow from. */
bool fa_etcd_watch_take(fa_etcd_watch *watch, fa_etcd_entries *changes, bool *lost, fa_error *err);
/* Waits until there may be something new since the last take, or until that time. */
void fa_etcd_watch_wait(fa_etcd_watch *watch, uint64_t deadline);
