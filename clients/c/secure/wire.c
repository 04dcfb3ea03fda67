#include "clients/c/secure/wire.h"

#include <string.h>

#define AS_BYTES(value) ((ProtobufCBinaryData){sizeof(value).bytes, (uint8_t *)(value).bytes})
#define READ_BYTES(value, wire, what, err)                                                                   \
    read_bytes((value).bytes, sizeof(value).bytes, (wire), (what), (err))

Fedagg__V1__Advert fa_advert_to_wire(const fa_advert *advert)
{
    Fedagg__V1__Advert wire = FEDAGG__V1__ADVERT__INIT;
    wire.client = (char *)advert->name;
    wire.signing_key = AS_BYTES(advert->signing_key);
    wire.share_key = AS_BYTES(advert->share_key);
    wire.mask_key = AS_BYTES(advert->mask_key);
    wire.weight = advert->weight;
    wire.seed_hash = AS_BYTES(advert->seed_hash);
    wire.signature = (ProtobufCBinaryData){advert->signature.size, (uint8_t *)advert->signature.bytes};
    return wire;
}

/* `items` is an array with an item of `size` bytes for each of the sites. */
static Fedagg__V1__IndexedBytes **write_list(const fa_site_list *sites, const void *items, size_t size,
                                             fa_wire_list *room)
{
    for (size_t k = 0; k < sites->count; k++) {
        fedagg__v1__indexed_bytes__init(&room->items[k]);
        room->items[k].index = sites->indices[k];
        room->items[k].value = (ProtobufCBinaryData){size, (uint8_t *)items + k * size};
        room->pointers[k] = &room->items[k];
    }
    return room->pointers;
}

Fedagg__V1__SealedShares fa_sealed_to_wire(const fa_sealed_list *sealed, fa_wire_list *room)
{
    Fedagg__V1__SealedShares wire = FEDAGG__V1__SEALED_SHARES__INIT;
    wire.n_shares = sealed->sites.count;
    wire.shares = write_list(&sealed->sites, sealed->items, sizeof *sealed->items, room);
    return wire;
}

Fedagg__V1__RevealedShares fa_revealed_to_wire(const fa_revealed_shares *revealed, fa_wire_list room[2])
{
    const fa_share_list *seeds = &revealed->seeds, *mask_keys = &revealed->mask_keys;
    Fedagg__V1__RevealedShares wire = FEDAGG__V1__REVEALED_SHARES__INIT;
    wire.n_seeds = seeds->sites.count;
    wire.seeds = write_list(&seeds->sites, seeds->items, sizeof *seeds->items, &room[0]);
    wire.n_mask_keys = mask_keys->sites.count;
    wire.mask_keys = write_list(&mask_keys->sites, mask_keys->items, sizeof *mask_keys->items, &room[1]);
    return wire;
}

static bool read_bytes(uint8_t *bytes, size_t size, ProtobufCBinaryData wire, const char *what, fa_error *err)
{
    if (wire.len != size) {
        return fa_fail(err, FA_MALFORMED, "the server sent %s of %zu bytes, not %zu", what, wire.len, size);
    }
    memcpy(bytes, wire.data, size);
    return true;
}

static bool check_count(size_t count, const char *what, fa_error *err)
{
    return count <= FA_GROUP_MAX ||
           fa_fail(err, FA_MALFORMED, "the server sent %zu %s, and a group has at most %d sites", count, what,
                   FA_GROUP_MAX);
}

static bool read_index(fa_site_list *sites, uint32_t index, fa_error *err)
{
    sites->indices[sites->count++] = (uint8_t)index;
    return index < FA_GROUP_MAX ||
           fa_fail(err, FA_MALFORMED, "the server sent the index %u, and a group has at most %d sites", index,
                   FA_GROUP_MAX);
}

static bool read_advert(const Fedagg__V1__Advert *wire, fa_advert *advert, fa_error *err)
{
    *advert = (fa_advert){.name = wire->client, .weight = wire->weight};
    return READ_BYTES(advert->signing_key, wire->signing_key, "a signing key", err) &&
           READ_BYTES(advert->share_key, wire->share_key, "a share key", err) &&
           READ_BYTES(advert->mask_key, wire->mask_key, "a mask key", err) &&
           READ_BYTES(advert->seed_hash, wire->seed_hash, "a seed's hash", err) &&
           fa_signature_set(&advert->signature, wire->signature.data, wire->signature.len, err);
}

bool fa_adverts_from_wire(const Fedagg__V1__Adverts *wire, fa_advert *adverts, fa_error *err)
{
    bool ok = check_count(wire->n_adverts, "adverts", err);
    for (size_t k = 0; ok && k < wire->n_adverts; k++) {
        ok = read_advert(wire->adverts[k], &adverts[k], err);
    }
    return ok;
}

bool fa_sealed_from_wire(const Fedagg__V1__SealedShares *wire, fa_sealed_list *sealed, fa_error *err)
{
    sealed->sites.count = 0;
    bool ok = check_count(wire->n_shares, "shares", err);
    for (size_t k = 0; ok && k < wire->n_shares; k++) {
        ok = read_index(&sealed->sites, wire->shares[k]->index, err) &&
             READ_BYTES(sealed->items[k], wire->shares[k]->value, "a share", err);
    }
    return ok;
}

bool fa_survivors_from_wire(const Fedagg__V1__Survivors *wire, fa_site_list *survivors, fa_error *err)
{
    survivors->count = 0;
    bool ok = check_count(wire->n_indices, "survivors", err);
    for (size_t k = 0; ok && k < wire->n_indices; k++) {
        ok = read_index(survivors, wire->indices[k], err);
    }
    return ok;
}

bool fa_confirmations_from_wire(const Fedagg__V1__Confirmations *wire, fa_signature_list *confirmations,
                                fa_error *err)
{
    confirmations->sites.count = 0;
    bool ok = check_count(wire->n_signatures, "confirmations", err);
    for (size_t k = 0; ok && k < wire->n_signatures; k++) {
        const Fedagg__V1__IndexedBytes *item = wire->signatures[k];
        ok = read_index(&confirmations->sites, item->index, err) &&
             fa_signature_set(&confirmations->items[k], item->value.data, item->value.len, err);
    }
    return ok;
}
