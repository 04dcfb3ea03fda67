/* Keeps the lease of an fa_etcd alive. The fa_etcd owns this state, and the renewals run on its thread. */
#pragma once

#include "server/cluster/etcd/etcd.h"

typedef struct fa_lease fa_lease;

fa_lease *fa_lease_create(fa_etcd *etcd); /* NULL if memory has run out */
void fa_lease_free(fa_lease *lease);      /* after the channels; accepts NULL */
