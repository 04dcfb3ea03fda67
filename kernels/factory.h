/* The kernel factory, which finds the kernel that should run on this CPU for an op and a params-info. It owns
 * its kernels. It never changes once it is created, so any thread may use it. */
#pragma once

#include "core/names.h"
#include "fedagg/kernel.h"

typedef struct fa_factory fa_factory;

/* Creates every registered kernel that this CPU can run. Where `preferred` has no kernel for a params-info,
 * the choice is that of FA_BACKEND_AUTO, which reads this machine's calibration. A duplicate or ambiguous
 * registration is an FA_INVALID error. */
fa_factory *fa_factory_create(fa_backend preferred, fa_error *err);
void fa_factory_free(fa_factory *factory); /* accepts NULL */

/* Matches on the layout and on the input and output slots; workspace is the kernel's own affair. Any thread
 * may call it: it is a look-up in a cache, with no lock. Fails with FA_NO_KERNEL, listing the nearest
 * kernels. */
const fa_kernel *fa_factory_match(const fa_factory *factory, const char *op, const fa_params *params,
                                  fa_error *err);

const char *fa_backend_name(fa_backend backend); /* "auto", "blas", "simd", "reference" */
const char *fa_isa_name(fa_isa isa);
/* An unknown name is an FA_INVALID error that lists the known ones. */
bool fa_backend_parse(const char *name, fa_backend *backend, fa_error *err);
bool fa_isa_supported(fa_isa isa); /* by this CPU */

/* Every registered kernel, in the table's order. One that this CPU cannot run has a NULL `launch`. */
size_t fa_factory_count(const fa_factory *factory);
const fa_kernel *fa_factory_at(const fa_factory *factory, size_t index);
/* Whether a match on this kernel's params-info gives this kernel. */
bool fa_factory_selects(const fa_factory *factory, const fa_kernel *kernel);
/* Gives the reason for selecting this kernel. Returns false unless it is selected, and this CPU could have
 * run both BLAS and SIMD in its place. */
bool fa_factory_explain(const fa_factory *factory, const fa_kernel *kernel, fa_name *reason);
