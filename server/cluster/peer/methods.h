/* The fedagg.cluster.Peer service, as both ends need it. */
#pragma once

#include "fedagg/cluster/cluster.pb-c.h"
#include "rpc/call.h"

#define FA_PEER_SERVICE "/fedagg.cluster.Peer/"

extern const fa_method fa_method_ping, fa_method_read_sum, fa_method_read_file;
