/* Certificates for tests, made afresh. */
#pragma once

#include <stdbool.h>

typedef struct {
    char certificate[4096], key[512]; /* PEM; the certificate is followed by its issuers, short of the root */
    bool is_root;
} minted;

/* With no `issuer` it signs itself. With no `hosts` ("DNS:localhost,IP:::1") it is a CA. It expires in so
 * many days, which may be negative. */
minted mint(const minted *issuer, const char *name, const char *hosts, int days);
