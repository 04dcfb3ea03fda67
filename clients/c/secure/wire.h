/* Converts between the messages of SecureStep and the values of secure/site.h. Reading checks only counts and
 * sizes, and fails with FA_MALFORMED; the site checks the rest. Each result borrows from its source. Any
 * thread may call these functions. */
#pragma once

#include "rpc/aggregator.h"
#include "secure/site.h"

/* Room for a repeated field of IndexedBytes. */
typedef struct {
    Fedagg__V1__IndexedBytes items[FA_GROUP_MAX];
    Fedagg__V1__IndexedBytes *pointers[FA_GROUP_MAX];
} fa_wire_list;

Fedagg__V1__Advert fa_advert_to_wire(const fa_advert *advert);
Fedagg__V1__SealedShares fa_sealed_to_wire(const fa_sealed_list *sealed, fa_wire_list *room);
Fedagg__V1__RevealedShares fa_revealed_to_wire(const fa_revealed_shares *revealed, fa_wire_list room[2]);

/* `adverts` has room for FA_GROUP_MAX. */
bool fa_adverts_from_wire(const Fedagg__V1__Adverts *wire, fa_advert *adverts, fa_error *err);
bool fa_sealed_from_wire(const Fedagg__V1__SealedShares *wire, fa_sealed_list *sealed, fa_error *err);
bool fa_survivors_from_wire(const Fedagg__V1__Survivors *wire, fa_site_list *survivors, fa_error *err);
bool fa_confirmations_from_wire(const Fedagg__V1__Confirmations *wire, fa_signature_list *confirmations,
                                fa_error *err);
