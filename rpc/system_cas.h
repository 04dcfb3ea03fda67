/* The CAs that the operating system trusts. Any thread may call this. */
#pragma once

#include <openssl/types.h>
#include <stdbool.h>

/* Makes `context` trust the CAs in SSL_CERT_FILE and SSL_CERT_DIR, or else the system's. A system with no CAs
 * is not a failure. After a failure, the reason is in OpenSSL's error queue. */
bool fa_system_cas_trust(SSL_CTX *context);
