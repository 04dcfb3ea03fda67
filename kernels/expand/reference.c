/* Expand on OpenSSL, which has AES for every CPU. Unlike other kernels it allocates, and so it can fail. */
#if !defined(FA_WITHOUT_OPENSSL)

#include <endian.h>
#include <openssl/evp.h>
#include <string.h>

#include "kernels/expand/expand.h"
#include "kernels/register.h"

FA_INLINE void encrypt_zeros(const fa_launch *launch, fa_dtype byte)
{
    (void)byte;
    const fa_expand_args *args = launch->expand;
    const uint64_t counter[] = {htobe64(args->stream), htobe64(args->first_block)};
    memset(args->mask, 0, args->size);
    EVP_CIPHER_CTX *aes = EVP_CIPHER_CTX_new();
    int written;
    if (!aes || EVP_EncryptInit_ex(aes, EVP_aes_256_ctr(), NULL, args->key, (const uint8_t *)counter) != 1 ||
        EVP_EncryptUpdate(aes, args->mask, &written, args->mask, (int)args->size) != 1) {
        *args->failed = true;
    }
    EVP_CIPHER_CTX_free(aes);
}

FA_REGISTER_1(fa_expand_reference, FA_OP_EXPAND, FA_EXPAND_PARAMS, FA_BYTES, REFERENCE, ANY, fa_create_plain,
              encrypt_zeros);

#endif
