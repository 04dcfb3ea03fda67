#include "clients/c/secure/version.h"

#include <openssl/evp.h>
#include <stdlib.h>

#include "core/names.h"
#include "core/pager.h"
#include "secure/primitives.h"

fa_secure_role fa_version_role(const fa_fetched *roles, size_t index)
{
    return roles->details[index].tied_to     ? FA_SECURE_TIED
           : roles->roles[index].local       ? FA_SECURE_LOCAL
           : roles->roles[index].frozen      ? FA_SECURE_FROZEN
           : roles->details[index].statistic ? FA_SECURE_STATISTIC
                                             : FA_SECURE_PARAMETER;
}

bool fa_tensor_sha256(const fa_tensor *tensor, fa_sha256 *hash, fa_error *err)
{
    EVP_MD_CTX *digest = EVP_MD_CTX_new();
    bool ok = digest && EVP_DigestInit_ex(digest, EVP_sha256(), NULL) == 1;
    const char *next = tensor->values;
    for (size_t left = fa_tensor_dense_bytes(tensor); ok && left > 0;) {
        size_t size = fa_pager_slice(next, left);
        ok = EVP_DigestUpdate(digest, next, size) == 1;
        next += size;
        left -= size;
    }
    ok = ok && EVP_DigestFinal_ex(digest, hash->bytes, NULL) == 1;
    EVP_MD_CTX_free(digest);
    return ok || fa_fail_openssl(err, "hash a tensor");
}

static bool hash_values(const fa_tensor *listed, const fa_model *model, fa_sha256 *hash, fa_error *err)
{
    const fa_tensor *held = fa_model_find(model, listed->name);
    if (!held || (!held->values && fa_tensor_elements(held) > 0)) {
        return fa_fail(err, FA_WRONG_BASE, "the base model has no values for tensor '%s'", listed->name);
    }
    if (held->dtype != listed->dtype || !fa_tensor_same_shape(held, listed)) {
        return fa_fail(err, FA_WRONG_BASE, "tensor '%s' is %s %s in the base model, and %s %s in the run",
                       listed->name, fa_name_dtype(held->dtype), fa_name_shape(held->shape, held->rank).text,
                       fa_name_dtype(listed->dtype), fa_name_shape(listed->shape, listed->rank).text);
    }
    return fa_tensor_sha256(held, hash, err);
}

/* The hash has no other role for a tied name, and such a role would keep the tensor out of an update. */
static bool check_tie(const fa_fetched *roles, size_t index, fa_error *err)
{
    const fa_tensor *all = fa_model_tensors(roles->listed);
    const char *tied_to = roles->details[index].tied_to;
    const fa_tensor_role *own = &roles->roles[index];
    const fa_tensor_role *first = &roles->roles[fa_model_find(roles->listed, tied_to) - all];
    return (own->local == first->local && own->frozen == first->frozen) ||
           fa_fail(err, FA_MALFORMED, "the server ties '%s' to '%s', but gives them different roles",
                   all[index].name, tied_to);
}

bool fa_version_hash(const fa_fetched *roles, const fa_model *model, fa_sha256 *hash, fa_error *err)
{
    size_t count = fa_model_count(roles->listed);
    fa_version_entry *entries = calloc(count + 1, sizeof *entries);
    bool ok = entries || fa_fail_memory(err);
    for (size_t i = 0; ok && i < count; i++) {
        fa_version_entry *entry = &entries[i];
        *entry = (fa_version_entry){&fa_model_tensors(roles->listed)[i], fa_version_role(roles, i),
                                    roles->details[i].tied_to};
        entry->is_withheld = entry->role == FA_SECURE_LOCAL && roles->details[i].withheld;
        ok = entry->role == FA_SECURE_TIED
                 ? check_tie(roles, i, err)
                 : entry->is_withheld || hash_values(entry->tensor, model, &entry->values, err);
    }
    ok = ok && fa_hash_version(entries, count, hash, err);
    free(entries);
    return ok;
}

static bool is_covered(const fa_fetched *roles, const fa_model *model, const fa_tensor *held)
{
    const fa_tensor *listed = fa_model_find(roles->listed, held->name);
    if (!listed) {
        return false;
    }
    const fa_tensor_details *details = &roles->details[listed - fa_model_tensors(roles->listed)];
    if (!details->tied_to) {
        return !details->withheld;
    }
    const fa_tensor *first = fa_model_find(model, details->tied_to);
    return first && first->dtype == held->dtype && fa_tensor_same_shape(first, held) &&
           (first->values == held->values || fa_tensor_elements(held) == 0 ||
            (first->values && held->values &&
             fa_pager_equal(first->values, held->values, fa_tensor_dense_bytes(held))));
}

bool fa_version_check_covers(const fa_fetched *roles, const fa_model *model, fa_error *err)
{
    for (size_t i = 0; i < fa_model_count(model); i++) {
        const fa_tensor *held = &fa_model_tensors(model)[i];
        if (!is_covered(roles, model, held)) {
            return fa_fail(err, FA_WRONG_BASE,
                           "the base model has values for tensor '%s' that the server's model has not; give "
                           "the model exactly as it was pulled",
                           held->name);
        }
    }
    return true;
}
