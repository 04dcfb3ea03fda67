#include "server/cluster/peer/methods.h"

const fa_method fa_method_ping = {
    .path = FA_PEER_SERVICE "Ping",
    .request = &fedagg__cluster__ping_request__descriptor,
    .response = &fedagg__cluster__ping_response__descriptor,
};

const fa_method fa_method_read_sum = {
    .path = FA_PEER_SERVICE "ReadSum",
    .request = &fedagg__cluster__sum_request__descriptor,
    .response = &fedagg__cluster__sum_response__descriptor,
    .response_bulk = FEDAGG__CLUSTER__SUM_RESPONSE__PART_CHUNK,
};

const fa_method fa_method_read_file = {
    .path = FA_PEER_SERVICE "ReadFile",
    .request = &fedagg__cluster__file_request__descriptor,
    .response = &fedagg__cluster__file_response__descriptor,
    .response_bulk = FEDAGG__CLUSTER__FILE_RESPONSE__PART_CHUNK,
};
